// Element-wise kernels, sums along an axis, and broadcasts. In an element-wise kernel, a thread
// reads a pack of each input, and writes that pack of the output.
#include <lockstep/core/random.hpp>

#include "cuda/columns.cuh"
#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "device/formulas/activations.hpp"
#include "device/step_state.hpp"

namespace lockstep::cuda {
namespace {

/// y = formula(a, b), for whole packs. With one input, b is a.
template <class From, class To, class Formula>
std::unique_ptr<Kernel> map(std::int64_t count, Formula formula) {
  return make_kernel([=](const Launch& launch) {
    const void* a = launch.inputs.front();
    const void* b = launch.inputs.back();
    void* y = launch.outputs[0];
    for_each(launch, ceil_div(count, From::size), [=] __device__(std::int64_t index) {
      const Clipped<From> from(index, {0, count});
      Clipped<To>(index, {0, count}).store(y, formula(from.load(a), from.load(b)));
    });
  });
}

template <class Formula>
std::unique_ptr<Kernel> map_activations(const Operands& operands, Formula formula) {
  const TensorType& y = operands.outputs[0];
  return with_type(y.dtype,
                   [&]<class T>(T) { return map<Pack<T>, Pack<T>>(y.shape.elements(), formula); });
}

// The formulas for `map`. Those of one input ignore the second, whose load the compiler then drops.

struct Copy {
  template <int n>
  __device__ Lanes<float, n> operator()(Lanes<float, n> x, Lanes<float, n>) const {
    return x;
  }
};

struct Sum {
  template <int n>
  __device__ Lanes<float, n> operator()(Lanes<float, n> a, Lanes<float, n> b) const {
    return make_lanes<n>([&](int lane) {
      const float sum = a[lane] + b[lane];
      return relu ? formulas::Relu::forward(sum) : sum;
    });
  }

  bool relu;
};

struct Times {
  template <int n>
  __device__ Lanes<float, n> operator()(Lanes<float, n> a, Lanes<float, n> b) const {
    return make_lanes<n>([&](int lane) { return a[lane] * b[lane]; });
  }
};

template <bool backward>
struct Activation {
  template <int n>
  __device__ Lanes<float, n> operator()(Lanes<float, n> a, Lanes<float, n> b) const {
    const auto with = [&]<class Formula>(Formula) {
      return make_lanes<n>([&](int lane) {
        return backward ? Formula::backward(a[lane], b[lane]) : Formula::forward(a[lane]);
      });
    };
    switch (function) {
      case kernels::Activation::gelu:
        return with(formulas::Gelu{});
      case kernels::Activation::gelu_tanh:
        return with(formulas::GeluTanh{});
      case kernels::Activation::tanh:
        return with(formulas::Tanh{});
      case kernels::Activation::sigmoid:
        return with(formulas::Sigmoid{});
      case kernels::Activation::silu:
        return with(formulas::Silu{});
      case kernels::Activation::relu:
        break;
    }
    return with(formulas::Relu{});
  }

  kernels::Activation function;
};

std::unique_ptr<Kernel> add_doubles(std::int64_t count) {
  return make_kernel([=](const Launch& launch) {
    const auto* a = launch.input<double>(0);
    const auto* b = launch.input<double>(1);
    auto* y = launch.output<double>(0);
    for_each(launch, count, [=] __device__(std::int64_t index) { y[index] = a[index] + b[index]; });
  });
}

/// An example has `size` elements, and lies in memory as [size / channels, channels]. A pack of
/// several needs one channel, since it takes four numbers at a time.
template <class P>
std::unique_ptr<Kernel> dropout(kernels::Dropout spec, std::int64_t batch, std::int64_t size,
                                std::int64_t channels) {
  const formulas::Dropout drop(spec.probability);
  const std::int64_t packs = size / P::size;
  const std::int64_t pixels = size / channels;
  return make_kernel([=](const Launch& launch) {
    const void* x = launch.inputs[0];
    const auto* ids = launch.input<std::int64_t>(1);
    const auto* step = launch.input<StepSettings>(2);
    void* y = launch.outputs[0];
    for_each(launch, batch * packs, [=] __device__(std::int64_t index) {
      const Random random(step->seed, spec.purpose, step->epoch, ids[index / packs]);
      const std::int64_t at = index % packs;
      auto values = P::load(x, index);
      if (P::size == 1)
        values[0] = drop(values[0], random.uniform(at % channels * pixels + at / channels));
      for_lanes<P::size / 4>([&](int quad) {
        const RandomBlock bits = random.block(at * (P::size / 4) + quad);
        for_lanes<4>([&](int word) {
          float& value = values[4 * quad + word];
          value = drop(value, Random::to_uniform(bits.word[word]));
        });
      });
      P::store(y, index, values);
    });
  });
}

// In sums along an axis and in broadcasts, the two sides may differ in type: a bias's gradient is
// f32, while the activations that it sums may be bf16.

template <class P>
std::unique_ptr<Kernel> sum_packs(ReducedAxis axis, float scale) {
  const Tiling tiling(axis.outer, axis.n, axis.inner / P::size);
  return make_kernel(column_scratch<P, 1>(tiling), [=](const Launch& launch) {
    const void* x = launch.inputs[0];
    void* y = launch.outputs[0];
    const auto terms = [=] __device__(Strip strip) {
      typename P::Floats sums{};
      sweep<P, 1>(strip, {x}, [&](std::int64_t, const auto& in) {
        for_lanes<P::size>([&](int lane) { sums[lane] += in[0][lane]; });
      });
      return totals_of(sums);
    };
    const auto finish = [=] __device__(std::int64_t column, Totals<1> totals) {
      const float sum = scale * static_cast<float>(totals[0]);
      if (axis.summed_type == DType::bf16) {
        static_cast<Bf16*>(y)[column] = static_cast<Bf16>(sum);
      } else {
        static_cast<float*>(y)[column] = sum;
      }
    };
    sum_columns<P, 1>(launch, tiling, terms, finish);
  });
}

template <class P>
std::unique_ptr<Kernel> repeat_packs(ReducedAxis axis, float scale) {
  const std::int64_t packs = axis.inner / P::size;
  return make_kernel([=](const Launch& launch) {
    const void* x = launch.inputs[0];
    void* y = launch.outputs[0];
    for_each(launch, axis.outer * axis.n * packs, [=] __device__(std::int64_t index) {
      auto values =
          load_as<P::size>(axis.summed_type, x, index / packs / axis.n * packs + index % packs);
      for_lanes<P::size>([&](int lane) { values[lane] *= scale; });
      P::store(y, index, values);
    });
  });
}

std::unique_ptr<Kernel> sum_along(ReducedAxis axis, float scale) {
  return with_pack(axis.whole_type, axis.inner,
                   [&]<class P>(P) { return sum_packs<P>(axis, scale); });
}

std::unique_ptr<Kernel> repeat_along(ReducedAxis axis, float scale) {
  return with_pack(axis.whole_type, axis.inner,
                   [&]<class P>(P) { return repeat_packs<P>(axis, scale); });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Cast&, const Operands& operands) {
  using Narrow = Pack<Bf16>;
  using Wide = Pack<float, Narrow::size>;
  const TensorType& y = operands.outputs[0];
  return y.dtype == DType::bf16 ? map<Wide, Narrow>(y.shape.elements(), Copy{})
                                : map<Narrow, Wide>(y.shape.elements(), Copy{});
}

std::unique_ptr<Kernel> prepare(const kernels::Add& spec, const Operands& operands) {
  const TensorType& y = operands.outputs[0];
  return y.dtype == DType::f64 ? add_doubles(y.shape.elements())
                               : map_activations(operands, Sum{spec.relu});
}

std::unique_ptr<Kernel> prepare(const kernels::Multiply&, const Operands& operands) {
  return map_activations(operands, Times{});
}

std::unique_ptr<Kernel> prepare(const kernels::Activate& spec, const Operands& operands) {
  return map_activations(operands, Activation<false>{spec.function});
}

std::unique_ptr<Kernel> prepare(const kernels::ActivateBackward& spec, const Operands& operands) {
  return map_activations(operands, Activation<true>{spec.function});
}

std::unique_ptr<Kernel> prepare(const kernels::Dropout& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t size = x.shape.slice(1, x.shape.rank()).elements();
  const std::int64_t channels = x.layout == Layout::image ? x.shape[1] : 1;
  return with_pack(x.dtype, channels == 1 ? size : 1,
                   [&]<class P>(P) { return dropout<P>(spec, x.shape[0], size, channels); });
}

std::unique_ptr<Kernel> prepare(const kernels::Repeat& spec, const Operands& operands) {
  return repeat_along({operands.outputs[0], operands.inputs[0], spec.inner}, spec.scale);
}

std::unique_ptr<Kernel> prepare(const kernels::SumAxis& spec, const Operands& operands) {
  return sum_along({operands.inputs[0], operands.outputs[0], spec.inner}, spec.scale);
}

std::unique_ptr<Kernel> prepare(const kernels::GlobalPool&, const Operands& operands) {
  const ReducedAxis pixels(operands.inputs[0], operands.outputs[0], operands.inputs[0].shape[1]);
  return sum_along(pixels, 1 / static_cast<float>(pixels.n));
}

std::unique_ptr<Kernel> prepare(const kernels::GlobalPoolBackward&, const Operands& operands) {
  const ReducedAxis pixels(operands.outputs[0], operands.inputs[0], operands.outputs[0].shape[1]);
  return repeat_along(pixels, 1 / static_cast<float>(pixels.n));
}

}  // namespace lockstep::cuda
