// Batch norm and layer norm. For batch norm, channels come last, so x is a matrix [pixels,
// channels], and each kernel is one pass down its columns. A thread works out its channels'
// coefficients once.
#include "cuda/columns.cuh"
#include "cuda/kernels.hpp"
#include "device/formulas/norms.hpp"

namespace lockstep::cuda {
namespace {

using Normalize = formulas::Normalize<float>;
using NormalizeBackward = formulas::NormalizeBackward<float>;

/// The coefficients of the channels in one column of packs.
template <int n>
__device__ Lanes<Normalize, n> coefficients_of(const BatchNormInputs& inputs, float epsilon,
                                               std::int64_t column) {
  const auto load = [&](const float* array) { return Pack<float, n>::load(array, column); };
  const auto m = load(inputs.mean), v = load(inputs.variance);
  const auto w = load(inputs.weight), b = load(inputs.bias);
  return make_lanes<n>([&](int i) { return Normalize::from(m[i], v[i], w[i], b[i], epsilon); });
}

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

// A sum of squares in floats loses the variance if the mean is large. So a thread subtracts its
// first value, and adds it back in doubles.
template <class P>
std::unique_ptr<Kernel> batch_moments(Tiling tiling) {
  return make_kernel(column_scratch<P, Totals<2>>(tiling), [=](const Launch& launch) {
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
    sum_columns<P, Totals<2>>(launch, tiling, terms, finish);
  });
}

template <class P, bool residual>
std::unique_ptr<Kernel> batch_norm(Tiling tiling, kernels::BatchNorm spec) {
  return make_kernel([=](const Launch& launch) {
    const BatchNormInputs inputs(launch, 1);
    const void* x = launch.inputs[0];
    const void* added = residual ? launch.inputs[5] : x;
    void* y = launch.outputs[0];
    for_strips(launch, tiling, [=] __device__(Strip strip) {
      const auto normalize = coefficients_of<P::size>(inputs, spec.epsilon, strip.column);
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

/// The gradient before the fused ReLU, if there is one.
__device__ float masked(const Normalize& normalize, bool relu, float dy, float x) {
  return relu ? normalize.gradient<true>(dy, x) : dy;
}

/// With `reads_y`, this is ReluAndBatchNormSums.
template <class P, bool reads_y>
std::unique_ptr<Kernel> batch_norm_backward_sums(Tiling tiling,
                                                 kernels::BatchNormBackwardSums spec) {
  return make_kernel(column_scratch<P, Totals<2>>(tiling), [=](const Launch& launch) {
    const void* dy = launch.inputs[0];
    const void* x = launch.inputs[1];
    const BatchNormInputs inputs(launch, 2);
    const void* y = reads_y ? launch.inputs[6] : x;
    void* before_relu = reads_y ? launch.outputs[0] : nullptr;
    const std::size_t first = reads_y ? 1 : 0;
    const ChannelSums out{launch.output<double>(first), tiling.rows, tiling.columns * P::size};
    float* dweight = launch.output(first + 1);
    float* dbias = launch.output(first + 2);
    const auto terms = [=] __device__(Strip strip) {
      const auto normalize = coefficients_of<P::size>(inputs, spec.epsilon, strip.column);
      typename P::Floats sums{}, products{};
      // Without y, the compiler drops the third load.
      sweep<P, 3>(strip, {dy, x, y}, [&](std::int64_t row, const auto& in) {
        const auto gradient = make_lanes<P::size>([&](int lane) {
          return reads_y ? formulas::Relu::backward(in[0][lane], in[2][lane])
                         : masked(normalize[lane], spec.relu, in[0][lane], in[1][lane]);
        });
        if (reads_y) P::store(before_relu, strip.index_of(row), gradient);
        for_lanes<P::size>([&](int lane) {
          sums[lane] += gradient[lane];
          products[lane] += gradient[lane] * (in[1][lane] - normalize[lane].mean);
        });
      });
      return totals_of(sums, products);
    };
    const auto finish = [=] __device__(std::int64_t channel, Totals<2> totals) {
      const double product =
          totals[1] * formulas::inverse_stddev(inputs.variance[channel], spec.epsilon);
      out.write(channel, totals[0], product);
      dweight[channel] = static_cast<float>(product);
      dbias[channel] = static_cast<float>(totals[0]);
    };
    sum_columns<P, Totals<2>>(launch, tiling, terms, finish);
  });
}

template <class P>
std::unique_ptr<Kernel> batch_norm_backward(Tiling tiling, kernels::BatchNormBackward spec) {
  const std::int64_t channels = tiling.columns * P::size;
  return make_kernel([=](const Launch& launch) {
    const void* dy = launch.inputs[0];
    const void* x = launch.inputs[1];
    const BatchNormInputs inputs(launch, 2);
    const double* sums = spec.batch_statistics ? launch.input<double>(6) : nullptr;
    void* dx = launch.outputs[0];
    for_strips(launch, tiling, [=] __device__(Strip strip) {
      const auto normalize = coefficients_of<P::size>(inputs, spec.epsilon, strip.column);
      const float share = sums != nullptr ? 1 / static_cast<float>(sums[0]) : 0;
      const auto mean_at = [&](std::int64_t index) {
        return sums != nullptr ? share * static_cast<float>(sums[1 + index]) : 0;
      };
      const auto formula = make_lanes<P::size>([&](int lane) {
        const std::int64_t channel = strip.column * P::size + lane;
        return NormalizeBackward::from(
            normalize[lane], formulas::inverse_stddev(inputs.variance[channel], spec.epsilon),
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

// For layer norm, a warp takes a row. That stays in the L1 cache, so reading it several times costs
// little.

using formulas::RowStatistics;

/// Calls `visit(column, index)` for this lane's share of a row of `packs`.
template <class Visit>
__device__ void for_row(std::int64_t row, std::int64_t packs, Visit visit) {
  for (std::int64_t column = Warp::thread(); column < packs; column += Warp::size)
    visit(column, row * packs + column);
}

template <class P>
std::unique_ptr<Kernel> layer_norm(Rows rows, float epsilon) {
  using Weights = Pack<float, P::size>;
  const std::int64_t packs = rows.width / P::size;
  const auto width = static_cast<float>(rows.width);
  return make_kernel([=](const Launch& launch) {
    const void* x = launch.inputs[0];
    const float* weight = launch.input(1);
    const float* bias = launch.input(2);
    void* y = launch.outputs[0];
    auto* saved = launch.output<RowStatistics>(1);
    for_each_warp(launch, rows.count, [=] __device__(std::int64_t row) {
      const auto mean_of = [&](auto term) {
        float sum = 0;
        for_row(row, packs, [&](std::int64_t, std::int64_t index) {
          const auto values = P::load(x, index);
          for_lanes<P::size>([&](int lane) { sum += term(values[lane]); });
        });
        return Warp::sum(sum) / width;
      };
      const float mean = mean_of([](float value) { return value; });
      const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
      const RowStatistics statistics{mean, formulas::inverse_stddev(variance, epsilon)};
      if (Warp::thread() == 0) saved[row] = statistics;

      for_row(row, packs, [&](std::int64_t column, std::int64_t index) {
        auto values = P::load(x, index);
        const auto w = Weights::load(weight, column);
        const auto b = Weights::load(bias, column);
        for_lanes<P::size>(
            [&](int i) { values[i] = statistics.normalized(values[i]) * w[i] + b[i]; });
        P::store(y, index, values);
      });
    });
  });
}

template <class P>
void layer_norm_weight_gradients(const Launch& launch, Tiling tiling) {
  const void* dy = launch.inputs[0];
  const void* x = launch.inputs[1];
  const auto* saved = launch.input<RowStatistics>(3);
  float* dweight = launch.output(1);
  float* dbias = launch.output(2);
  const auto terms = [=] __device__(Strip strip) {
    typename P::Floats products{}, sums{};
    sweep<P, 2>(strip, {dy, x}, [&](std::int64_t row, const auto& in) {
      const RowStatistics statistics = saved[row];
      for_lanes<P::size>([&](int lane) {
        products[lane] += in[0][lane] * statistics.normalized(in[1][lane]);
        sums[lane] += in[0][lane];
      });
    });
    return totals_of(products, sums);
  };
  const auto finish = [=] __device__(std::int64_t column, Totals<2> totals) {
    dweight[column] = static_cast<float>(totals[0]);
    dbias[column] = static_cast<float>(totals[1]);
  };
  sum_columns<P, Totals<2>>(launch, tiling, terms, finish);
}

template <class P>
void layer_norm_input_gradient(const Launch& launch, Rows rows, const void* addend) {
  const std::int64_t packs = rows.width / P::size;
  const auto width = static_cast<float>(rows.width);
  const void* dy = launch.inputs[0];
  const void* x = launch.inputs[1];
  const float* weight = launch.input(2);
  const auto* saved = launch.input<RowStatistics>(3);
  void* dx = launch.outputs[0];
  for_each_warp(launch, rows.count, [=] __device__(std::int64_t row) {
    const RowStatistics statistics = saved[row];
    const auto weighted = [&](std::int64_t column, std::int64_t index) {
      const auto gradient = P::load(dy, index);
      const auto w = Pack<float, P::size>::load(weight, column);
      return make_lanes<P::size>([&](int lane) { return gradient[lane] * w[lane]; });
    };
    float sum = 0;
    float product = 0;
    for_row(row, packs, [&](std::int64_t column, std::int64_t index) {
      const auto g = weighted(column, index);
      const auto values = P::load(x, index);
      for_lanes<P::size>([&](int lane) {
        sum += g[lane];
        product += g[lane] * statistics.normalized(values[lane]);
      });
    });
    const float mean_g = Warp::sum(sum) / width;
    const float mean_product = Warp::sum(product) / width;

    for_row(row, packs, [&](std::int64_t column, std::int64_t index) {
      auto g = weighted(column, index);
      const auto values = P::load(x, index);
      for_lanes<P::size>(
          [&](int i) { g[i] = statistics.dx(g[i], values[i], mean_g, mean_product); });
      if (addend != nullptr) {
        const auto added = P::load(addend, index);
        for_lanes<P::size>([&](int lane) { g[lane] += added[lane]; });
      }
      P::store(dx, index, g);
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands& operands) {
  return with_tiling(operands, []<class P>(P, Tiling tiling) { return batch_moments<P>(tiling); });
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
    return spec.residual ? batch_norm<P, true>(tiling, spec) : batch_norm<P, false>(tiling, spec);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums& spec,
                                const Operands& operands) {
  return with_tiling(operands, [&]<class P>(P, Tiling tiling) {
    return batch_norm_backward_sums<P, false>(tiling, spec);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::ReluAndBatchNormSums& spec,
                                const Operands& operands) {
  return with_tiling(operands, [&]<class P>(P, Tiling tiling) {
    return batch_norm_backward_sums<P, true>(tiling, {spec.epsilon});
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward& spec, const Operands& operands) {
  return with_tiling(
      operands, [&]<class P>(P, Tiling tiling) { return batch_norm_backward<P>(tiling, spec); });
}

std::unique_ptr<Kernel> prepare(const kernels::LayerNorm& spec, const Operands& operands) {
  const Rows rows(operands.inputs[0].shape);
  return with_pack(operands.inputs[0].dtype, rows.width,
                   [&]<class P>(P) { return layer_norm<P>(rows, spec.epsilon); });
}

std::unique_ptr<Kernel> prepare(const kernels::LayerNormBackward& spec, const Operands& operands) {
  const Rows rows(operands.inputs[0].shape);
  return with_pack(operands.inputs[0].dtype, rows.width, [&]<class P>(P) {
    const Tiling tiling(1, rows.count, rows.width / P::size);
    return make_kernel(column_scratch<P, Totals<2>>(tiling), [=](const Launch& launch) {
      layer_norm_weight_gradients<P>(launch, tiling);  // First, since dx may overwrite dy.
      layer_norm_input_gradient<P>(launch, rows, spec.accumulates ? launch.inputs[4] : nullptr);
    });
  });
}

}  // namespace lockstep::cuda
