// Sums, maxima and running sums along an axis.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu {
namespace {

/// Calls `body(outer, Range columns)` on the threads, for all columns of matrices [n, inner].
template <class Body>
void for_columns(Threads threads, std::int64_t outer, std::int64_t n, std::int64_t inner,
                 const Body& body) {
  for_shares(threads, outer * inner, n,
             [&](Range share) { for_parts_of_rows(share, inner, body); });
}

/// Floats are added in blocks of this many terms, and the blocks in f64. So the error of a sum does
/// not grow with its length.
constexpr std::int64_t terms_per_block = 512;

template <class T>
float sum_row(const T* x, std::int64_t n) {
  double total = 0;
  for (std::int64_t begin = 0; begin < n; begin += terms_per_block * lanes) {
    Floats sum{};
    for_vectors({begin, std::min(begin + terms_per_block * lanes, n)},
                [&](auto at) { sum += at.load(x); });
    total += sum_of(sum);
  }
  return static_cast<float>(total);
}

/// Writes `scale` times the sums down some columns of x [rows, width].
template <class T>
void sum_block(const T* x, std::int64_t rows, std::int64_t width, Range columns, float scale,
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

template <class T>
std::unique_ptr<Kernel> sum_floats(ReducedAxis axis, float scale, Threads threads) {
  if (axis.inner == 1) {
    return make_kernel([=](const Launch& launch) {
      for_items(threads, axis.outer, axis.n, [&](std::int64_t row) {
        launch.output(0)[row] = scale * sum_row(launch.input<T>(0) + row * axis.n, axis.n);
      });
    });
  }
  constexpr std::int64_t block = 8 * terms_per_block;
  const std::size_t scratch_bytes = axis.n > block ? axis.outer * axis.inner * sizeof(double) : 0;
  return make_kernel(scratch_bytes, [=](const Launch& launch) {
    for_columns(threads, axis.outer, axis.n, axis.inner, [&](std::int64_t matrix, Range columns) {
      const T* x = launch.input<T>(0) + matrix * axis.n * axis.inner;
      float* y = launch.output(0) + matrix * axis.inner;
      if (axis.n <= block) return sum_block(x, axis.n, axis.inner, columns, scale, y);
      double* totals = static_cast<double*>(launch.scratch) + matrix * axis.inner;
      std::fill(totals + columns.begin, totals + columns.end, 0.0);
      for (std::int64_t top = 0; top < axis.n; top += block) {
        sum_block(x + top * axis.inner, std::min(block, axis.n - top), axis.inner, columns, 1, y);
        for (std::int64_t at = columns.begin; at < columns.end; ++at) totals[at] += y[at];
      }
      for (std::int64_t at = columns.begin; at < columns.end; ++at) {
        y[at] = static_cast<float>(scale * totals[at]);
      }
    });
  });
}

/// Unsigned integers have the same bits as signed ones, and may wrap around.
std::unique_ptr<Kernel> sum_integers(ReducedAxis axis, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_columns(threads, axis.outer, axis.n, axis.inner, [&](std::int64_t matrix, Range columns) {
      const auto* x = launch.input<std::uint32_t>(0) + matrix * axis.n * axis.inner;
      auto* y = launch.output<std::uint32_t>(0) + matrix * axis.inner;
      std::fill(y + columns.begin, y + columns.end, 0);
      for (std::int64_t row = 0; row < axis.n; ++row, x += axis.inner) {
        for (std::int64_t at = columns.begin; at < columns.end; ++at) y[at] += x[at];
      }
    });
  });
}

/// Whether `x` takes the place of the largest element so far.
template <class T>
bool beats(T x, T largest) {
  return !(x <= largest) && !std::isnan(largest);
}

template <class T>
std::unique_ptr<Kernel> max_columns(ReducedAxis axis, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_columns(threads, axis.outer, axis.n, axis.inner, [&](std::int64_t matrix, Range columns) {
      const T* x = launch.input<T>(0) + matrix * axis.n * axis.inner;
      T* y = launch.output<T>(0) + matrix * axis.inner;
      auto* indices = launch.output<std::int32_t>(1) + matrix * axis.inner;
      for (std::int32_t row = 0; row < axis.n; ++row, x += axis.inner) {
        for (std::int64_t at = columns.begin; at < columns.end; ++at) {
          const bool wins = row == 0 || beats(x[at], y[at]);
          indices[at] = wins ? row : indices[at];
          y[at] = wins ? x[at] : y[at];
        }
      }
    });
  });
}

/// Softmax takes this path, so it is vectorized: one pass finds the value, and one its place.
std::unique_ptr<Kernel> max_rows(ReducedAxis axis, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_items(threads, axis.outer, axis.n, [&](std::int64_t row) {
      const float* x = launch.input(0) + row * axis.n;
      Floats most = splat(-INFINITY);
      for_vectors({0, axis.n},
                  [&](auto at) { most = isa::larger(at.pad(at.load(x), -INFINITY), most); });
      const float largest = max_of(most);
      const Ints none = Ints{} + INT32_MAX;
      Ints first = none;
      for_vectors({0, axis.n}, [&](auto at) {
        const Floats values = at.pad(at.load(x), -INFINITY);
        // A NaN comes before any number, since its index is made negative.
        const Ints found = is_nan(values)      ? at.indices() + INT32_MIN
                           : values == largest ? at.indices()
                                               : none;
        first = found < first ? found : first;
      });
      std::int32_t index = first[0];
      for (int lane = 1; lane < lanes; ++lane) index = std::min(index, first[lane]);
      index &= INT32_MAX;
      launch.output(0)[row] = x[index];
      launch.output<std::int32_t>(1)[row] = index;
    });
  });
}

/// The running sums are of type Sum, which is f64 for floats, as in PyTorch.
template <class T, class Sum>
std::unique_ptr<Kernel> running_sums(kernels::CumulativeSum spec, std::int64_t outer,
                                     Threads threads) {
  return make_kernel(outer * spec.inner * sizeof(Sum), [=](const Launch& launch) {
    for_columns(threads, outer, spec.n, spec.inner, [&](std::int64_t matrix, Range columns) {
      Sum* sums = static_cast<Sum*>(launch.scratch) + matrix * spec.inner;
      std::fill(sums + columns.begin, sums + columns.end, Sum{});
      for (std::int64_t step = 0; step < spec.n; ++step) {
        const std::int64_t row = matrix * spec.n + (spec.reverse ? spec.n - 1 - step : step);
        const T* x = launch.input<T>(0) + row * spec.inner;
        T* y = launch.output<T>(0) + row * spec.inner;
        for (std::int64_t at = columns.begin; at < columns.end; ++at) {
          y[at] = static_cast<T>(sums[at] += x[at]);
        }
      }
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::SumAxis& spec, const Operands& operands,
                                Threads threads) {
  const ReducedAxis axis(operands.inputs[0], operands.outputs[0], spec.inner);
  if (axis.whole_type == DType::i32) return sum_integers(axis, threads);
  return with_type(operands.inputs[0].dtype,
                   [&]<class T>(T) { return sum_floats<T>(axis, spec.scale, threads); });
}

std::unique_ptr<Kernel> prepare(const kernels::MaxAxis& spec, const Operands& operands,
                                Threads threads) {
  const ReducedAxis axis(operands.inputs[0], operands.outputs[0], spec.inner);
  if (axis.whole_type == DType::i32) return max_columns<std::int32_t>(axis, threads);
  return axis.inner == 1 ? max_rows(axis, threads) : max_columns<float>(axis, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::CumulativeSum& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t outer = x.shape.elements() / (spec.n * spec.inner);
  return x.dtype == DType::i32 ? running_sums<std::uint32_t, std::uint32_t>(spec, outer, threads)
                               : running_sums<float, double>(spec, outer, threads);
}

}  // namespace lockstep::cpu
