// Channels come last, so x is a matrix [pixels, channels], and each kernel is one pass down its
// columns. A thread works out its channels' coefficients once.
#include "cuda/columns.cuh"
#include "cuda/kernels.hpp"
#include "device/formulas/norms.hpp"

namespace lockstep::cuda {
namespace {

using Normalize = formulas::Normalize<float>;
using NormalizeBackward = formulas::NormalizeBackward<float>;

/// The inputs mean, variance, weight and bias, which come in this order in every kernel.
struct Coefficients {
  Coefficients(const Launch& launch, std::size_t first, float added)
      : mean(launch.input(first)),
        variance(launch.input(first + 1)),
        weight(launch.input(first + 2)),
        bias(launch.input(first + 3)),
        epsilon(added) {}

  /// For the channels of one column of packs.
  template <int n>
  __device__ Lanes<Normalize, n> of(std::int64_t column) const {
    const auto load = [&](const float* array) { return Pack<float, n>::load(array, column); };
    const auto m = load(mean), v = load(variance), w = load(weight), b = load(bias);
    return make_lanes<n>([&](int i) { return Normalize::from(m[i], v[i], w[i], b[i], epsilon); });
  }

  __device__ float inverse_deviation(std::int64_t channel) const {
    return formulas::inverse_deviation(variance[channel], epsilon);
  }

  const float* mean;
  const float* variance;
  const float* weight;
  const float* bias;
  float epsilon;
};

/// Writes one channel's part of the operand `sums`.
struct ChannelSums {
  __device__ void write(std::int64_t channel, double first, double second) const {
    if (channel == 0) sums[0] = static_cast<double>(pixels);
    sums[1 + channel] = first;
    sums[1 + channels + channel] = second;
  }

  double* sums;
  std::int64_t pixels;
  std::int64_t channels;
};

// Floats can sum squares only of what is near 0. So a thread measures from its first value, and
// puts that back in doubles.
template <class P>
std::unique_ptr<Kernel> moments(Tiling tiling) {
  return make_kernel(column_scratch<P, 2>(tiling), [=](const Launch& launch) {
    const void* x = launch.inputs[0];
    const ChannelSums out{launch.output<double>(0), tiling.rows, tiling.columns * P::size};
    const auto terms = [=] __device__(Strip strip) {
      typename P::Floats origin{}, sums{}, squares{};
      if (!strip.rows.empty()) origin = P::load(x, strip.index_of(strip.rows.begin));
      sweep<P, 1>(strip, {x}, [&](std::int64_t, const auto& in) {
        for_lanes<P::size>([&](int lane) {
          const float distance = in[0][lane] - origin[lane];
          sums[lane] += distance;
          squares[lane] += distance * distance;
        });
      });
      const auto count = static_cast<double>(strip.size());
      return make_lanes<P::size>([&](int lane) {
        const double sum = sums[lane] + count * origin[lane];
        return Totals<2>{{{sum, squares[lane] + origin[lane] * (sum + sums[lane])}}};
      });
    };
    const auto finish = [=] __device__(std::int64_t channel, Totals<2> totals) {
      out.write(channel, totals[0], totals[1]);
    };
    sum_columns<P, 2>(launch, tiling, terms, finish);
  });
}

template <class P, bool residual>
std::unique_ptr<Kernel> forward(Tiling tiling, kernels::BatchNorm spec) {
  return make_kernel([=](const Launch& launch) {
    const Coefficients coefficients(launch, 1, spec.epsilon);
    const void* x = launch.inputs[0];
    const void* added = residual ? launch.inputs[5] : x;
    void* y = launch.outputs[0];
    for_strips(launch, tiling, [=] __device__(Strip strip) {
      const auto normalize = coefficients.of<P::size>(strip.column);
      // Without a residual, the compiler drops the second load.
      sweep<P, 2>(strip, {x, added}, [&](std::int64_t row, const auto& in) {
        const auto result = [&](int lane) {
          float value = normalize[lane](in[0][lane]);
          if (residual) value += in[1][lane];
          return spec.relu ? formulas::Relu::forward(value) : value;
        };
        P::store(y, strip.index_of(row), make_lanes<P::size>(result));
      });
    });
  });
}

/// What of dy gets through the ReLU, if there is one.
__device__ float masked(const Normalize& normalize, bool relu, float dy, float x) {
  return relu ? normalize.gradient<true>(dy, x) : dy;
}

template <class P>
std::unique_ptr<Kernel> backward_sums(Tiling tiling, kernels::BatchNormBackwardSums spec) {
  return make_kernel(column_scratch<P, 2>(tiling), [=](const Launch& launch) {
    const void* dy = launch.inputs[0];
    const void* x = launch.inputs[1];
    const Coefficients coefficients(launch, 2, spec.epsilon);
    const ChannelSums out{launch.output<double>(0), tiling.rows, tiling.columns * P::size};
    float* dweight = launch.output(1);
    float* dbias = launch.output(2);
    const auto terms = [=] __device__(Strip strip) {
      const auto normalize = coefficients.of<P::size>(strip.column);
      typename P::Floats sums{}, products{};
      sweep<P, 2>(strip, {dy, x}, [&](std::int64_t, const auto& in) {
        for_lanes<P::size>([&](int lane) {
          const float gradient = masked(normalize[lane], spec.relu, in[0][lane], in[1][lane]);
          sums[lane] += gradient;
          products[lane] += gradient * (in[1][lane] - normalize[lane].mean);
        });
      });
      return totals_of(sums, products);
    };
    const auto finish = [=] __device__(std::int64_t channel, Totals<2> totals) {
      const double product = totals[1] * coefficients.inverse_deviation(channel);
      out.write(channel, totals[0], product);
      dweight[channel] = static_cast<float>(product);
      dbias[channel] = static_cast<float>(totals[0]);
    };
    sum_columns<P, 2>(launch, tiling, terms, finish);
  });
}

template <class P>
std::unique_ptr<Kernel> backward(Tiling tiling, kernels::BatchNormBackward spec) {
  const std::int64_t channels = tiling.columns * P::size;
  return make_kernel([=](const Launch& launch) {
    const void* dy = launch.inputs[0];
    const void* x = launch.inputs[1];
    const Coefficients coefficients(launch, 2, spec.epsilon);
    const double* sums = spec.batch_statistics ? launch.input<double>(6) : nullptr;
    void* dx = launch.outputs[0];
    for_strips(launch, tiling, [=] __device__(Strip strip) {
      const auto normalize = coefficients.of<P::size>(strip.column);
      const float share = sums != nullptr ? 1 / static_cast<float>(sums[0]) : 0;
      const auto mean_at = [&](std::int64_t index) {
        return sums != nullptr ? share * static_cast<float>(sums[1 + index]) : 0;
      };
      const auto formula = make_lanes<P::size>([&](int lane) {
        const std::int64_t channel = strip.column * P::size + lane;
        return NormalizeBackward::from(normalize[lane], coefficients.inverse_deviation(channel),
                                       mean_at(channel), mean_at(channels + channel));
      });
      sweep<P, 2>(strip, {dy, x}, [&](std::int64_t row, const auto& in) {
        const auto result = [&](int lane) {
          const NormalizeBackward& own = formula[lane];
          return own.dx<false>(masked(own.forward, spec.relu, in[0][lane], in[1][lane]),
                               in[1][lane]);
        };
        P::store(dx, strip.index_of(row), make_lanes<P::size>(result));
      });
    });
  });
}

/// Returns `make(Pack, Tiling)`, for the first input.
template <class Make>
std::unique_ptr<Kernel> with_tiling(const Operands& operands, const Make& make) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t channels = x.shape[1];
  return with_pack(x.dtype, channels, [&]<class P>(P pack) {
    return make(pack, Tiling(1, x.shape.elements() / channels, channels / P::size));
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands& operands) {
  return with_tiling(operands, []<class P>(P, Tiling tiling) { return moments<P>(tiling); });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchStatistics& spec, const Operands& operands) {
  const std::int64_t channels = operands.outputs[0].shape.elements();
  const auto positions = static_cast<double>(spec.positions);
  return make_kernel([=](const Launch& launch) {
    const auto* sums = launch.input<double>(0);
    const auto* own_count = launch.input<double>(1);
    const float* running_mean = launch.input(2);
    const float* running_variance = launch.input(3);
    float* mean = launch.output(0);
    float* variance = launch.output(1);
    float* mean_share = launch.output(2);
    float* variance_share = launch.output(3);
    for_each(launch, channels, [=] __device__(std::int64_t channel) {
      const formulas::ChannelStatistics found(sums[0], sums[1 + channel],
                                              sums[1 + channels + channel], running_mean[channel],
                                              running_variance[channel]);
      const double examples = *own_count / positions;
      mean[channel] = static_cast<float>(found.mean);
      variance[channel] = static_cast<float>(found.variance);
      mean_share[channel] = static_cast<float>(examples * found.tracked_mean);
      variance_share[channel] = static_cast<float>(examples * found.tracked_variance);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNorm& spec, const Operands& operands) {
  return with_tiling(operands, [&]<class P>(P, Tiling tiling) {
    return spec.residual ? forward<P, true>(tiling, spec) : forward<P, false>(tiling, spec);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums& spec,
                                const Operands& operands) {
  return with_tiling(operands,
                     [&]<class P>(P, Tiling tiling) { return backward_sums<P>(tiling, spec); });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward& spec, const Operands& operands) {
  return with_tiling(operands,
                     [&]<class P>(P, Tiling tiling) { return backward<P>(tiling, spec); });
}

}  // namespace lockstep::cuda
