// Each kernel of batch norm is one pass over memory, in order. Channels come last, so x is a matrix
// [pixels, channels]. Few channels would make short loops and long chains of additions, so several
// pixels count as one row, and what is known about each channel is repeated to match:
//
//   x       │ c0 c1 c2 │ c0 c1 c2 │ c0 c1 c2 │    a row; only the last may be shorter
//   table   │  vector   │  vector   │  vector   │  coefficients, computed once a run
#include <algorithm>
#include <type_traits>

#include "cpu/column_sums.hpp"
#include "cpu/loops.hpp"
#include "cpu/norms.hpp"
#include "device/formulas/norms.hpp"

namespace lockstep::cpu {
namespace {

using Normalize = formulas::Normalize<Floats>;
using NormalizeBackward = formulas::NormalizeBackward<Floats>;

/// The rows of x, and the passes over them. Scratch memory starts with a table that has an `Entry`
/// for each vector of a row.
template <class Entry>
class Passes {
 public:
  Passes(const Shape& x, Threads threads)
      : elements_(x.elements()), channels_(x[1]), threads_(threads) {}

  std::int64_t channels() const { return channels_; }
  std::int64_t pixels() const { return elements_ / channels_; }

  std::size_t bytes_to_map() const { return round_up(width_, 16) / lanes * sizeof(Entry); }
  std::size_t bytes_to_sum() const { return bytes_to_map() + sums_.scratch_bytes(); }

  /// Fills the table with `make(spread)`, where `spread(values)` picks the lanes' own from an array
  /// [channels].
  template <class Make>
  const Entry* tabulate(const Launch& launch, Make make) const {
    auto* table = static_cast<Entry*>(launch.scratch);
    for (std::int64_t column = 0; column < width_; column += lanes) {
      table[column / lanes] = make([this, first = column % channels_]<class T>(const T* values) {
        if constexpr (std::is_same_v<T, float>) {
          if (first + lanes <= channels_) return load(values + first);
        }
        Floats spread{};
        std::int64_t channel = first;
        for (int lane = 0; lane < lanes; ++lane) {
          spread[lane] = static_cast<float>(values[channel]);
          if (++channel == channels_) channel = 0;
        }
        return spread;
      });
    }
    return table;
  }

  /// y = formula(Entry, x...). `y` may be one of the `x`.
  template <class Formula, class... Input>
  void map(const Entry* table, float* y, Formula formula, const Input*... x) const {
    threads_.split(rows_, grain_for(width_), [=, this](Range share, int) {
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        const std::int64_t start = row * width_;
        const Entry* entry = table;
        for_vectors(columns_of(row), [=](auto at) mutable {
          at.store(y + start, formula(*entry++, at.load(x + start)...));
        });
      }
    });
  }

  /// Sums the pairs `terms(Entry, x...)`, and calls `finish(channel, Pair<double>)` with each
  /// total.
  template <class Terms, class Finish, class... Input>
  void sum(const Launch& launch, Terms terms, Finish finish, const Input*... x) const {
    const auto* table = static_cast<const Entry*>(launch.scratch);
    void* scratch = static_cast<std::byte*>(launch.scratch) + bytes_to_map();
    sums_.compute(scratch, run_rows, [=, this](Range rows, Pair<Floats>* run) {
      std::int64_t row = rows.begin;
      for (; row + rows_in_flight <= std::min(rows.end, elements_ / width_); row += rows_in_flight)
        add_rows<rows_in_flight>(table, run, row, terms, x...);
      for (; row < rows.end; ++row) add_rows<1>(table, run, row, terms, x...);
    });
    for (std::int64_t channel = 0; channel < channels_; ++channel)
      finish(channel, sums_.total(scratch, channel, channels_));
  }

 private:
  static constexpr std::int64_t least_width = 128;
  /// They share one load of the coefficients and one update of the sums.
  static constexpr int rows_in_flight = 4;
  static constexpr std::int64_t run_rows = 64;

  Range columns_of(std::int64_t row) const {
    return {0, std::min(width_, elements_ - row * width_)};
  }

  template <int Rows, class Terms, class... Input>
  [[gnu::always_inline]] void add_rows(const Entry* table, Pair<Floats>* run, std::int64_t row,
                                       Terms terms, const Input*... x) const {
    for_vectors(columns_of(row), [=, width = width_](auto at) mutable {
      const Entry& entry = *table++;
      Pair<Floats> sums = terms(entry, at.load(x + row * width)...);
#pragma GCC unroll 4
      for (int next = 1; next < Rows; ++next)
        sums += terms(entry, at.load(x + (row + next) * width)...);
      *run++ += {at.pad(sums.first, 0), at.pad(sums.second, 0)};
    });
  }

  std::int64_t elements_;
  std::int64_t channels_;
  Threads threads_;
  std::int64_t width_ = round_up(least_width, channels_);
  std::int64_t rows_ = ceil_div(elements_, width_);
  ColumnSums sums_{rows_, width_, threads_};
};

/// The inputs mean, variance, weight and bias, which come in this order in every kernel.
struct Coefficients {
  Coefficients(const Launch& launch, std::size_t first, float added)
      : mean(launch.input(first)),
        variance(launch.input(first + 1)),
        weight(launch.input(first + 2)),
        bias(launch.input(first + 3)),
        epsilon(added) {}

  template <class Spread>
  Normalize operator()(Spread spread) const {
    return Normalize::from(spread(mean), spread(variance), spread(weight), spread(bias), epsilon);
  }

  const float* mean;
  const float* variance;
  const float* weight;
  const float* bias;
  float epsilon;
};

/// Returns `make(flag)`, with the flag as a constant of compile time.
template <class Make>
std::unique_ptr<Kernel> specialized(bool flag, Make make) {
  return flag ? make(std::true_type{}) : make(std::false_type{});
}

}  // namespace

// Floats can sum squares only of what is near 0. So the pass measures from a guess at the mean, and
// the guess is put back in doubles.
std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands& operands,
                                Threads threads) {
  const Passes<Floats> passes(operands.inputs[0].shape, threads);
  const std::int64_t channels = passes.channels();
  const std::int64_t samples = std::min<std::int64_t>(passes.pixels(), 16);
  const float weight = 1 / static_cast<float>(std::max<std::int64_t>(samples, 1));
  const auto count = static_cast<double>(passes.pixels());
  return make_kernel(passes.bytes_to_sum() + channels * sizeof(float), [=](const Launch& launch) {
    const float* x = launch.input(0);
    float* guess = static_cast<float*>(launch.scratch) + passes.bytes_to_sum() / sizeof(float);
    for_vectors({0, channels}, [=](auto at) {
      Floats sum{};
      for (std::int64_t pixel = 0; pixel < samples; ++pixel) sum += at.load(x + pixel * channels);
      at.store(guess, sum * weight);
    });
    passes.tabulate(launch, [=](auto spread) { return spread(guess); });

    auto* sums = launch.output<double>(0);
    sums[0] = count;
    const auto terms = [](Floats origin, Floats value) {
      return Pair<Floats>{value - origin, (value - origin) * (value - origin)};
    };
    const auto finish = [=](std::int64_t channel, Pair<double> total) {
      const double origin = guess[channel];
      sums[1 + channel] = total.first + count * origin;
      sums[1 + channels + channel] = total.second + origin * (2 * total.first + count * origin);
    };
    passes.sum(launch, terms, finish, x);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchStatistics& spec, const Operands& operands,
                                Threads) {
  const std::int64_t channels = operands.outputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const auto* sums = launch.input<double>(0);
    const double examples = *launch.input<double>(1) / static_cast<double>(spec.positions);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const formulas::ChannelStatistics found(sums[0], sums[1 + channel],
                                              sums[1 + channels + channel],
                                              launch.input(2)[channel], launch.input(3)[channel]);
      launch.output(0)[channel] = static_cast<float>(found.mean);
      launch.output(1)[channel] = static_cast<float>(found.variance);
      launch.output(2)[channel] = static_cast<float>(examples * found.tracked_mean);
      launch.output(3)[channel] = static_cast<float>(examples * found.tracked_variance);
    }
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNorm& spec, const Operands& operands,
                                Threads threads) {
  const Passes<Normalize> passes(operands.inputs[0].shape, threads);
  return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
    return make_kernel(passes.bytes_to_map(), [=](const Launch& launch) {
      const Normalize* table = passes.tabulate(launch, Coefficients(launch, 1, spec.epsilon));
      const auto formula = [](const Normalize& normalize, Floats x, auto... residual) {
        const Floats y = (normalize(x) + ... + residual);
        return relu ? formulas::Relu::forward(y) : y;
      };
      if (spec.residual) {
        passes.map(table, launch.output(0), formula, launch.input(0), launch.input(5));
      } else {
        passes.map(table, launch.output(0), formula, launch.input(0));
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums& spec,
                                const Operands& operands, Threads threads) {
  const Passes<Normalize> passes(operands.inputs[0].shape, threads);
  return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
    return make_kernel(passes.bytes_to_sum(), [=](const Launch& launch) {
      const Coefficients coefficients(launch, 2, spec.epsilon);
      passes.tabulate(launch, coefficients);
      auto* sums = launch.output<double>(0);
      sums[0] = static_cast<double>(passes.pixels());
      const auto terms = [](const Normalize& normalize, Floats dy, Floats x) {
        const Floats gradient = normalize.gradient<relu>(dy, x);
        return Pair<Floats>{gradient, gradient * (x - normalize.mean)};
      };
      const auto finish = [&](std::int64_t channel, Pair<double> total) {
        total.second *= formulas::inverse_deviation(coefficients.variance[channel], spec.epsilon);
        sums[1 + channel] = total.first;
        sums[1 + passes.channels() + channel] = total.second;
        launch.output(1)[channel] = static_cast<float>(total.second);
        launch.output(2)[channel] = static_cast<float>(total.first);
      };
      passes.sum(launch, terms, finish, launch.input(0), launch.input(1));
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward& spec, const Operands& operands,
                                Threads threads) {
  const Passes<NormalizeBackward> passes(operands.inputs[0].shape, threads);
  return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
    return make_kernel(passes.bytes_to_map(), [=](const Launch& launch) {
      const Coefficients coefficients(launch, 2, spec.epsilon);
      const double* sums = spec.batch_statistics ? launch.input<double>(6) : nullptr;
      const NormalizeBackward* table = passes.tabulate(launch, [&](auto spread) {
        const auto mean_from = [&](std::int64_t first) {
          return sums != nullptr ? spread(sums + first) / static_cast<float>(sums[0]) : Floats{};
        };
        return NormalizeBackward::from(
            coefficients(spread),
            formulas::inverse_deviation(spread(coefficients.variance), spec.epsilon), mean_from(1),
            mean_from(1 + passes.channels()));
      });
      const auto formula = [](const NormalizeBackward& backward, Floats dy, Floats x) {
        return backward.dx<relu>(dy, x);
      };
      passes.map(table, launch.output(0), formula, launch.input(0), launch.input(1));
    });
  });
}

}  // namespace lockstep::cpu
