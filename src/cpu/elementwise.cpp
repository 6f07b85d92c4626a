// Element-wise kernels (activations, dropout, sums and products), sums along an axis, and
// broadcasts.
#include <algorithm>
#include <functional>

#include <lockstep/core/random.hpp>

#include "core/fail.hpp"
#include "cpu/gemm/matrix.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace {

/// Returns `make(formula)`, for the type in activations.hpp that computes `function`.
template <class Make>
std::unique_ptr<Kernel> with_formula(kernels::Activation function, const Make& make) {
  switch (function) {
    case kernels::Activation::relu:
      return make(formulas::Relu{});
    case kernels::Activation::gelu:
      return make(formulas::Gelu{});
    case kernels::Activation::gelu_tanh:
      return make(formulas::GeluTanh{});
    case kernels::Activation::tanh:
      return make(formulas::Tanh{});
    case kernels::Activation::sigmoid:
      return make(formulas::Sigmoid{});
    case kernels::Activation::silu:
      return make(formulas::Silu{});
  }
  fail("the CPU has no activation number {}", static_cast<int>(function));
}

/// Writes the numbers of the first `4 * blocks` elements. The compiler vectorizes over the blocks.
void draw_uniform(Random random, int blocks, float* numbers) {
  for (int index = 0; index < blocks; ++index, numbers += 4) {
    const RandomBlock block = random.block(index);
    for (int word = 0; word < 4; ++word) numbers[word] = Random::to_uniform(block.word[word]);
  }
}

/// Calls `body(row, Range columns)` for what `elements` covers of each row of a matrix.
template <class Body>
void for_rows(Range elements, std::int64_t width, Body body) {
  for (std::int64_t row = elements.begin / width; row * width < elements.end; ++row) {
    const std::int64_t first = row * width;
    body(row,
         Range{std::max(elements.begin, first) - first, std::min(elements.end - first, width)});
  }
}

/// Writes `scale` times the sums down some columns of x [rows, width].
void sum_columns(const float* x, std::int64_t rows, std::int64_t width, Range columns, float scale,
                 float* y) {
  // A few rows at a time: few enough streams for the prefetcher, and fewer stores.
  constexpr std::int64_t band = 8;
  for (std::int64_t top = 0; top < rows; top += band) {
    const std::int64_t bottom = std::min(top + band, rows);
    const float factor = bottom == rows ? scale : 1;
    for_vectors(columns, [=](auto at) {
      Floats sum{};
      for (std::int64_t row = top; row < bottom; ++row) sum += at.load(x + row * width);
      at.store(y, factor * (top == 0 ? sum : sum + at.load(y)));
    });
  }
}

std::unique_ptr<Kernel> sum_along(ReducedAxis axis, float scale, Threads threads) {
  if (axis.inner == 1) {
    return make_kernel([=](const Launch& launch) {
      for_items(threads, axis.outer, axis.n, [&](std::int64_t row) {
        const float* x = launch.input(0) + row * axis.n;
        Floats sum{};
        for_vectors({0, axis.n}, [&](auto at) { sum += at.load(x); });
        launch.output(0)[row] = scale * sum_of(sum);
      });
    });
  }
  return make_kernel([=](const Launch& launch) {
    for_shares(threads, axis.outer * axis.inner, axis.n, [&](Range share) {
      for_rows(share, axis.inner, [&](std::int64_t outer, Range columns) {
        sum_columns(launch.input(0) + outer * axis.n * axis.inner, axis.n, axis.inner, columns,
                    scale, launch.output(0) + outer * axis.inner);
      });
    });
  });
}

std::unique_ptr<Kernel> repeat_along(ReducedAxis axis, float scale, Threads threads) {
  if (axis.inner == 1) {
    return make_kernel([=](const Launch& launch) {
      for_items(threads, axis.outer, axis.n, [&](std::int64_t row) {
        std::fill_n(launch.output(0) + row * axis.n, axis.n, scale * launch.input(0)[row]);
      });
    });
  }
  return make_kernel([=](const Launch& launch) {
    for_shares(threads, axis.outer * axis.n * axis.inner, 1, [&](Range share) {
      for_rows(share, axis.inner, [&](std::int64_t row, Range columns) {
        const float* x = launch.input(0) + row / axis.n * axis.inner;
        float* y = launch.output(0) + row * axis.inner;
        for_vectors(columns, [=](auto at) { at.store(y, scale * at.load(x)); });
      });
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Activate& spec, const Operands& operands,
                                Threads threads) {
  const std::int64_t count = operands.outputs[0].shape.elements();
  return with_formula(spec.function, [=]<class Formula>(Formula) {
    return make_kernel([=](const Launch& launch) {
      const auto forward = [](Floats x) { return Formula::forward(x); };
      map_flushing(threads, count, launch.output(0), forward, launch.input(0));
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::ActivateBackward& spec, const Operands& operands,
                                Threads threads) {
  const std::int64_t count = operands.outputs[0].shape.elements();
  return with_formula(spec.function, [=]<class Formula>(Formula) {
    return make_kernel([=](const Launch& launch) {
      const auto backward = [](Floats dy, Floats kept) { return Formula::backward(dy, kept); };
      map_flushing(threads, count, launch.output(0), backward, launch.input(0), launch.input(1));
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Dropout& spec, const Operands& operands,
                                Threads threads) {
  const Shape& shape = operands.inputs[0].shape;
  const std::int64_t batch = shape[0];
  const std::int64_t size = shape.elements() / batch;
  // Numbers are drawn in PyTorch's order, so an image's must then be transposed.
  const std::int64_t channels = operands.inputs[0].layout == Layout::image ? shape[1] : 1;
  const std::int64_t room = round_up(size, 16);
  const std::int64_t room_per_thread = channels > 1 ? 2 * room : room;
  const std::int64_t grain = grain_for(4 * size);
  const formulas::Dropout drop(spec.probability);

  const auto scratch_bytes = threads.shares_for(batch, grain) * room_per_thread * sizeof(float);
  return make_kernel(scratch_bytes, [=](const Launch& launch) {
    const auto* ids = launch.input<std::int64_t>(1);
    const StepSettings& step = *launch.input<StepSettings>(2);
    threads.split(batch, grain, [&](Range examples, int thread) {
      float* drawn = static_cast<float*>(launch.scratch) + thread * room_per_thread;
      float* uniform = channels > 1 ? drawn + room : drawn;
      for (std::int64_t example = examples.begin; example < examples.end; ++example) {
        const Random random(step.seed, spec.purpose, step.epoch, ids[example]);
        draw_uniform(random, static_cast<int>(room / 4), drawn);
        if (channels > 1) transpose_matrix(drawn, uniform, channels, size / channels);
        const float* x = launch.input(0) + example * size;
        float* y = launch.output(0) + example * size;
        for_vectors({0, size}, [=](auto at) { at.store(y, drop(at.load(x), at.load(uniform))); });
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Add& spec, const Operands& operands,
                                Threads threads) {
  const std::int64_t count = operands.outputs[0].shape.elements();
  if (operands.outputs[0].dtype == DType::f64) {
    return make_kernel([=](const Launch& launch) {
      const auto* a = launch.input<double>(0);
      const auto* b = launch.input<double>(1);
      auto* y = launch.output<double>(0);
      for (std::int64_t index = 0; index < count; ++index) y[index] = a[index] + b[index];
    });
  }
  const auto kernel_of = [=](auto formula) {
    return make_kernel([=](const Launch& launch) {
      map(threads, count, launch.output(0), formula, launch.input(0), launch.input(1));
    });
  };
  if (!spec.relu) return kernel_of(std::plus<>());
  return kernel_of([](Floats a, Floats b) { return formulas::Relu::forward(a + b); });
}

std::unique_ptr<Kernel> prepare(const kernels::Multiply& /*spec*/, const Operands& operands,
                                Threads threads) {
  const std::int64_t count = operands.outputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    map(threads, count, launch.output(0), std::multiplies<>(), launch.input(0), launch.input(1));
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Repeat& spec, const Operands& operands,
                                Threads threads) {
  return repeat_along({operands.outputs[0], operands.inputs[0], spec.inner}, spec.scale, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::SumAxis& spec, const Operands& operands,
                                Threads threads) {
  return sum_along({operands.inputs[0], operands.outputs[0], spec.inner}, spec.scale, threads);
}

// An image lies in memory as [batch, pixels, channels].

std::unique_ptr<Kernel> prepare(const kernels::GlobalPool& /*spec*/, const Operands& operands,
                                Threads threads) {
  const ReducedAxis pixels(operands.inputs[0], operands.outputs[0], operands.inputs[0].shape[1]);
  return sum_along(pixels, 1 / static_cast<float>(pixels.n), threads);
}

std::unique_ptr<Kernel> prepare(const kernels::GlobalPoolBackward& /*spec*/,
                                const Operands& operands, Threads threads) {
  const ReducedAxis pixels(operands.outputs[0], operands.inputs[0], operands.outputs[0].shape[1]);
  return repeat_along(pixels, 1 / static_cast<float>(pixels.n), threads);
}

}  // namespace lockstep::cpu
