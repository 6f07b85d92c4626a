// Batch norm and layer norm. Each kernel of batch norm is one pass over memory, in order. Channels
// come last, so x is a matrix [pixels, channels]. Few channels would make short loops and long
// chains of additions, so several pixels count as one row, and what is known about each channel is
// repeated to match:
//
//   x       │ c0 c1 c2 │ c0 c1 c2 │ c0 c1 c2 │    a row; only the last may be shorter
//   table   │  vector   │  vector   │  vector   │  coefficients, computed once a run
#include "device/formulas/norms.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu {
namespace {

/// Two values that a norm sums together, such as x and its square.
template <class T>
struct Pair {
  Pair& operator+=(const Pair& other) {
    first += other.first;
    second += other.second;
    return *this;
  }

  T first{};
  T second{};
};

/// Two sums down each column of a matrix, in scratch memory. They are as fast as sums of floats,
/// but their error does not grow with the rows: a thread adds floats for a short run only, and then
/// folds the run into doubles.
class ColumnSums {
 public:
  ColumnSums(std::int64_t rows, std::int64_t width, Threads threads)
      : rows_(rows), width_(width), threads_(threads) {}

  std::size_t scratch_bytes() const { return shares_ * share_bytes(); }

  /// Calls `add(Range rows, Pair<Floats>* run)` on the threads, for runs of up to `run_rows` rows.
  /// `run` has an element for each vector of a row, and starts at 0.
  template <class Add>
  void compute(void* scratch, std::int64_t run_rows, const Add& add) const {
    threads_.split(rows_, grain_for(width_), [&](Range share, int thread) {
      Pair<Floats>* run = run_of(scratch, thread);
      double* first = totals_of(scratch, thread);
      double* second = first + padded_;
      std::fill_n(first, 2 * padded_, 0.0);
      for (std::int64_t row = share.begin; row < share.end; row += run_rows) {
        std::fill_n(run, padded_ / lanes, Pair<Floats>{});
        add(Range{row, std::min(row + run_rows, share.end)}, run);
        for (std::int64_t column = 0; column < padded_; column += lanes) {
          fold(run[column / lanes].first, first + column);
          fold(run[column / lanes].second, second + column);
        }
      }
    });
  }

  /// The computed sums of the columns `column`, `column + step` and so on, added up.
  Pair<double> total(void* scratch, std::int64_t column, std::int64_t step) const {
    Pair<double> sums;
    for (int thread = 0; thread < shares_; ++thread) {
      const double* totals = totals_of(scratch, thread);
      for (std::int64_t at = column; at < width_; at += step)
        sums += {totals[at], totals[padded_ + at]};
    }
    return sums;
  }

 private:
  static void fold(Floats run, double* totals) {
#pragma omp simd
    for (int lane = 0; lane < lanes; ++lane) totals[lane] += run[lane];
  }

  std::size_t share_bytes() const {
    return 2 * padded_ * (sizeof(float) + sizeof(double));
  }
  Pair<Floats>* run_of(void* scratch, int thread) const {
    return static_cast<Pair<Floats>*>(scratch) + thread * share_bytes() / sizeof(Pair<Floats>);
  }
  double* totals_of(void* scratch, int thread) const {
    return static_cast<double*>(static_cast<void*>(run_of(scratch, thread) + padded_ / lanes));
  }

  std::int64_t rows_;
  std::int64_t width_;
  Threads threads_;
  /// Whole cache lines, so that threads share none.
  std::int64_t padded_ = round_up(width_, 16);
  int shares_ = threads_.shares_for(rows_, grain_for(width_));
};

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
  template <class Output, class Formula, class... Input>
  void map(const Entry* table, Output* y, Formula formula, const Input*... x) const {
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
  /// This many rows share one load of the coefficients and one update of the sums.
  static constexpr int rows_in_flight = 4;
  static constexpr std::int64_t run_rows = 64;

  static std::int64_t ahead(std::int64_t width) { return rows_in_flight * width + 1024; }

  Range columns_of(std::int64_t row) const {
    return {0, std::min(width_, elements_ - row * width_)};
  }

  template <int Rows, class Terms, class... Input>
  [[gnu::always_inline]] void add_rows(const Entry* table, Pair<Floats>* run, std::int64_t row,
                                       Terms terms, const Input*... x) const {
    for_vectors(columns_of(row), [=, width = width_](auto at) mutable {
      const Entry& entry = *table++;
      // The processor does not see these reads coming, so they are requested in the memory's order.
      for (int line = 0; line < Rows * lanes; line += floats_per_line)
        (__builtin_prefetch(x + row * width + ahead(width) + Rows * at.index + line), ...);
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

/// Returns the function that `Passes::tabulate` calls for the coefficients of a vector of channels.
auto coefficients_of(BatchNormInputs inputs, float epsilon) {
  return [=](auto spread) {
    return Normalize::from(spread(inputs.mean), spread(inputs.variance), spread(inputs.weight),
                           spread(inputs.bias), epsilon);
  };
}

/// Returns `make(flag)`, with the flag as a constant of compile time.
template <class Make>
std::unique_ptr<Kernel> specialized(bool flag, Make make) {
  return flag ? make(std::true_type{}) : make(std::false_type{});
}

// Layer norm reads a row several times, which costs little because the row stays in the L1 cache.

using formulas::RowStatistics;

/// The mean of `term(Floats)` over a row. Two accumulators alternate, to hide the latency of the
/// addition.
template <class T, class Term>
float mean_of(const T* x, std::int64_t width, Term term) {
  Floats sum{};
  Floats other{};
  for_vectors({0, width},
              [&](auto at) { sum = std::exchange(other, sum + at.pad(term(at.load(x)), 0)); });
  return sum_of(sum + other) / static_cast<float>(width);
}

template <class T>
RowStatistics statistics_of(const T* x, std::int64_t width, float epsilon) {
  const float mean = mean_of(x, width, [](Floats value) { return value; });
  const float variance =
      mean_of(x, width, [=](Floats value) { return (value - mean) * (value - mean); });
  return {mean, formulas::inverse_stddev(variance, epsilon)};
}

/// Writes one row of dx, and adds its terms of dweight and dbias to `run`.
template <class T>
void backward_row(const T* dy, const T* x, const float* weight, RowStatistics statistics,
                  std::int64_t width, T* dx, Pair<Floats>* run) {
  Pair<Floats> along;
  for_vectors({0, width}, [=, &along](auto at) mutable {
    const Floats gradient = at.load(dy);
    const Floats product = at.pad(gradient * statistics.normalized(at.load(x)), 0);
    along += {gradient * at.load(weight), product * at.load(weight)};
    *run++ += {product, gradient};
  });
  const float mean_g = sum_of(along.first) / static_cast<float>(width);
  const float mean_product = sum_of(along.second) / static_cast<float>(width);
  for_vectors({0, width}, [=](auto at) {
    at.store(dx, statistics.dx(at.load(dy) * at.load(weight), at.load(x), mean_g, mean_product));
  });
}

}  // namespace

// A sum of squares in floats loses the variance if the mean is large. So the pass subtracts an
// estimate of the mean, and adds it back in doubles.
std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands& operands,
                                Threads threads) {
  const Passes<Floats> passes(operands.inputs[0].shape, threads);
  const std::int64_t channels = passes.channels();
  const std::int64_t samples = std::min<std::int64_t>(passes.pixels(), 16);
  const float weight = 1 / static_cast<float>(std::max<std::int64_t>(samples, 1));
  const auto count = static_cast<double>(passes.pixels());
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel(passes.bytes_to_sum() + channels * sizeof(float), [=](const Launch& launch) {
      const T* x = launch.input<T>(0);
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
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
      return make_kernel(passes.bytes_to_map(), [=](const Launch& launch) {
        const Normalize* table =
            passes.tabulate(launch, coefficients_of({launch, 1}, spec.epsilon));
        const auto formula = [](const Normalize& normalize, Floats x, auto... residual) {
          const Floats y = (normalize(x) + ... + residual);
          return relu ? formulas::Relu::forward(y) : y;
        };
        if (spec.residual) {
          passes.map(table, launch.output<T>(0), formula, launch.input<T>(0), launch.input<T>(5));
        } else {
          passes.map(table, launch.output<T>(0), formula, launch.input<T>(0));
        }
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums& spec,
                                const Operands& operands, Threads threads) {
  const Passes<Normalize> passes(operands.inputs[0].shape, threads);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
      return make_kernel(passes.bytes_to_sum(), [=](const Launch& launch) {
        const BatchNormInputs inputs(launch, 2);
        passes.tabulate(launch, coefficients_of(inputs, spec.epsilon));
        auto* sums = launch.output<double>(0);
        sums[0] = static_cast<double>(passes.pixels());
        const auto terms = [](const Normalize& normalize, Floats dy, Floats x) {
          const Floats gradient = normalize.gradient<relu>(dy, x);
          return Pair<Floats>{gradient, gradient * (x - normalize.mean)};
        };
        const auto finish = [&](std::int64_t channel, Pair<double> total) {
          total.second *= formulas::inverse_stddev(inputs.variance[channel], spec.epsilon);
          sums[1 + channel] = total.first;
          sums[1 + passes.channels() + channel] = total.second;
          launch.output(1)[channel] = static_cast<float>(total.second);
          launch.output(2)[channel] = static_cast<float>(total.first);
        };
        passes.sum(launch, terms, finish, launch.input<T>(0), launch.input<T>(1));
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward& spec, const Operands& operands,
                                Threads threads) {
  const Passes<NormalizeBackward> passes(operands.inputs[0].shape, threads);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return specialized(spec.relu, [&]<bool relu>(std::bool_constant<relu>) {
      return make_kernel(passes.bytes_to_map(), [=](const Launch& launch) {
        const BatchNormInputs inputs(launch, 2);
        const double* sums = spec.batch_statistics ? launch.input<double>(6) : nullptr;
        const NormalizeBackward* table = passes.tabulate(launch, [&](auto spread) {
          const auto mean_from = [&](std::int64_t first) {
            return sums != nullptr ? spread(sums + first) / static_cast<float>(sums[0]) : Floats{};
          };
          return NormalizeBackward::from(
              coefficients_of(inputs, spec.epsilon)(spread),
              formulas::inverse_stddev(spread(inputs.variance), spec.epsilon), mean_from(1),
              mean_from(1 + passes.channels()));
        });
        const auto formula = [](const NormalizeBackward& backward, Floats dy, Floats x) {
          return backward.dx<relu>(dy, x);
        };
        passes.map(table, launch.output<T>(0), formula, launch.input<T>(0), launch.input<T>(1));
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::LayerNorm& spec, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.inputs[0].shape);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      const float* weight = launch.input(1);
      const float* bias = launch.input(2);
      for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
        const T* x = launch.input<T>(0) + row * rows.width;
        T* y = launch.output<T>(0) + row * rows.width;
        const RowStatistics statistics = statistics_of(x, rows.width, spec.epsilon);
        launch.output<RowStatistics>(1)[row] = statistics;
        for_vectors({0, rows.width}, [=](auto at) {
          at.store(y, statistics.normalized(at.load(x)) * at.load(weight) + at.load(bias));
        });
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::LayerNormBackward&, const Operands& operands,
                                Threads threads) {
  constexpr std::int64_t run_rows = 32;
  const Rows rows(operands.inputs[0].shape);
  const ColumnSums sums(rows.count, rows.width, threads);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel(sums.scratch_bytes(), [=](const Launch& launch) {
      sums.compute(launch.scratch, run_rows, [&](Range some, Pair<Floats>* run) {
        for (std::int64_t row = some.begin; row < some.end; ++row) {
          const std::int64_t start = row * rows.width;
          backward_row(launch.input<T>(0) + start, launch.input<T>(1) + start, launch.input(2),
                       launch.input<RowStatistics>(3)[row], rows.width, launch.output<T>(0) + start,
                       run);
        }
      });
      for (std::int64_t column = 0; column < rows.width; ++column) {
        const Pair<double> total = sums.total(launch.scratch, column, rows.width);
        launch.output(1)[column] = static_cast<float>(total.first);
        launch.output(2)[column] = static_cast<float>(total.second);
      }
    });
  });
}

}  // namespace lockstep::cpu
