// The kernels of the losses and metrics. Each forward kernel gives a Tally: a sum and its count.
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "cpu/gemm/gemm.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/transcendental.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// One row of logits.
template <class T>
struct Logits {
  const T* values;
  std::int64_t classes;

  /// The label's logit. A label past the last class gives a NaN, so that the update is skipped.
  float of(std::int32_t label) const {
    return label < classes ? static_cast<float>(values[label])
                           : std::numeric_limits<float>::quiet_NaN();
  }

  float largest() const {
    Floats most = splat(-infinity);
    for_vectors({0, classes}, [&](auto at) {
      const Floats x = at.pad(at.load(values), -infinity);
      most = isa::larger(x, most);
    });
    return max_of(most);
  }

  /// The sum of `term(Floats, Ints classes)` over the row.
  template <class Term>
  float sum(Term term) const {
    Floats total{};
    for_vectors({0, classes},
                [&](auto at) { total += at.pad(term(at.load(values), at.indices()), 0); });
    return sum_of(total);
  }

  struct CrossEntropy {
    double loss;
    float log_sum_exp;
  };

  CrossEntropy cross_entropy(std::int32_t label, double smoothing) const {
    // Subtracting the largest logit keeps the sum from overflowing or cancelling.
    const float top = largest();
    const float log_sum = std::log(sum([=](Floats x, Ints) { return exp(x - top); }));
    const double gap = static_cast<double>(top) - of(label);
    if (smoothing == 0) return {log_sum + gap, top + log_sum};
    const double gaps = sum([=](Floats x, Ints) { return top - x; });
    return {log_sum + (1 - smoothing) * gap + smoothing * gaps / static_cast<double>(classes),
            top + log_sum};
  }

  /// Writes `seed` times the gradient of the cross-entropy, which may replace the logits.
  void gradient(std::int32_t label, float smoothing, float log_sum_exp, float seed, T* dx) const {
    const float for_others = smoothing / static_cast<float>(classes);
    const float for_label = 1 - smoothing + for_others;
    if (label >= classes) seed = std::nanf("");
    for_vectors({0, classes}, [=, x = values](auto at) {
      const Floats target = at.indices() == label ? splat(for_label) : splat(for_others);
      at.store(dx, seed * (exp(at.load(x) - log_sum_exp) - target));
    });
  }
};

/// Takes the rows that have a label, a chunk at a time, so those of a prompt or of padding cost
/// nothing.
template <class T>
class LinearCrossEntropy final : public KernelWithScratch {
 public:
  LinearCrossEntropy(const kernels::LinearCrossEntropy& spec, const Operands& operands,
                     Threads threads)
      : spec_(spec),
        rows_(operands.inputs[0].shape),
        classes_(operands.inputs[1].shape[0]),
        threads_(threads) {}

  void run(const Launch& launch) override {
    const auto* labels = launch.input<std::int32_t>(2);
    auto* labelled = labelled_.in<std::int64_t>(launch);
    std::int64_t count = 0;
    for (std::int64_t row = 0; row < rows_.count; ++row) {
      if (labels[row] >= 0) labelled[count++] = row;
      if (labels[row] < 0) std::fill_n(launch.output<T>(0) + row * rows_.width, rows_.width, T{});
    }
    if (count == 0 && spec_.weight_gradient)
      std::fill_n(launch.output(2), classes_ * rows_.width, 0.0F);

    Tally tally{.count = static_cast<double>(count)};
    const std::int64_t chunks = ceil_div(count, most_rows_);
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
      const Range part = share_of(count, chunk, chunks);
      tally.sum += run_chunk(launch, std::span(labelled + part.begin, part.size()), chunk == 0);
    }
    *launch.output<Tally>(1) = tally;
  }

 private:
  /// Returns the sum of the rows' losses.
  double run_chunk(const Launch& launch, std::span<const std::int64_t> rows, bool is_first) const {
    const std::int64_t count = std::ssize(rows);
    const std::int64_t width = rows_.width;
    const Matrix<T> x = row_major(x_.in<T>(launch), width);
    const Matrix<float> logits = row_major(logits_.in(launch), staggered(classes_));
    const Matrix<const float> w = row_major(launch.input(1), width);
    const auto product = [&](const MixedGemm& gemm) {
      multiply(gemm, packing_.in(launch), threads_);
    };

    for (std::int64_t row = 0; row < count; ++row)
      std::copy_n(launch.input<T>(0) + rows[row] * width, width, &x(row, 0));
    product({count, classes_, width, x, w.transposed(), logits});
    auto* losses = losses_.in<double>(launch);
    for_items(threads_, count, classes_, [&](std::int64_t row) {
      const FlushDenormals flush;
      const Logits<float> own{&logits(row, 0), classes_};
      const std::int32_t label = launch.input<std::int32_t>(2)[rows[row]];
      const auto [loss, log_sum_exp] = own.cross_entropy(label, spec_.smoothing);
      losses[row] = loss;
      own.gradient(label, spec_.smoothing, log_sum_exp, *launch.input(3), &logits(row, 0));
    });
    if (spec_.weight_gradient) {
      float* dw = launch.output(2);
      product({classes_, width, count, logits.transposed(), x, row_major(dw, width),
               is_first ? ConstReals() : dw});
    }
    product({count, width, classes_, logits, w, x});
    for (std::int64_t row = 0; row < count; ++row)
      std::copy_n(&x(row, 0), width, launch.output<T>(0) + rows[row] * width);
    return std::accumulate(losses, losses + count, 0.0);
  }

  kernels::LinearCrossEntropy spec_;
  Rows rows_;
  std::int64_t classes_;
  Threads threads_;
  std::int64_t most_rows_ = std::min(rows_.count, kernels::LinearCrossEntropy::most_rows(classes_));
  /// These two have elements of 8 bytes.
  ScratchArrays labelled_ = reserve(2 * rows_.count);
  ScratchArrays losses_ = reserve(2 * most_rows_);
  /// A chunk's rows of x, and then of its gradient.
  ScratchArrays x_ = reserve(most_rows_ * rows_.width);
  ScratchArrays logits_ = reserve(most_rows_ * staggered(classes_));
  ScratchArrays packing_ = reserve(gemm_scratch_bytes / sizeof(float), threads_.count());
};

/// A kernel that sums `loss(launch, row, Logits, label)` over the rows that have a label, and
/// counts those rows. It calls `loss` for every row, and adds in row order whatever the thread
/// count.
template <class Loss>
std::unique_ptr<Kernel> tally_rows(const Operands& operands, std::int64_t padding, Threads threads,
                                   Loss loss) {
  const Rows rows(operands.inputs[0].shape);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel(rows.count * sizeof(double), [=](const Launch& launch) {
      const auto* labels = launch.input<std::int32_t>(1);
      auto* losses = static_cast<double*>(launch.scratch);
      threads.split(rows.count, grain_for(rows.width), [&](Range share, int) {
        const FlushDenormals flush;
        for (std::int64_t row = share.begin; row < share.end; ++row) {
          const Logits<T> logits{launch.input<T>(0) + row * rows.width, rows.width - padding};
          losses[row] = loss(launch, row, logits, std::max(labels[row], 0));
        }
      });
      Tally tally;
      for (std::int64_t row = 0; row < rows.count; ++row) {
        if (labels[row] >= 0) tally = {tally.sum + losses[row], tally.count + 1};
      }
      *launch.output<Tally>(0) = tally;
    });
  });
}

/// Adds up in float64, since finite losses may overflow a float together.
double sum_in_doubles(const float* x, Range elements) {
  std::array<double, lanes> sums{};
  for_vectors(elements, [&](auto at) {
    const Floats terms = at.load(x);
    for (int lane = 0; lane < lanes; ++lane) sums[lane] += terms[lane];
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::CrossEntropy& spec, const Operands& operands,
                                Threads threads) {
  const auto loss = [=](const Launch& launch, std::int64_t row, auto logits, std::int32_t label) {
    const auto found = logits.cross_entropy(label, spec.smoothing);
    launch.output(1)[row] = found.log_sum_exp;
    return found.loss;
  };
  return tally_rows(operands, spec.padding, threads, loss);
}

std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward& spec, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.inputs[0].shape);
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) {
    return make_kernel([=](const Launch& launch) {
      threads.split(rows.count, grain_for(rows.width), [&](Range share, int) {
        // Denormal gradients would also slow down the GEMMs that read them.
        const FlushDenormals flush;
        for (std::int64_t row = share.begin; row < share.end; ++row) {
          const Logits<T> logits{launch.input<T>(0) + row * rows.width, rows.width - spec.padding};
          const std::int32_t label = launch.input<std::int32_t>(1)[row];
          T* dx = launch.output<T>(0) + row * rows.width;
          if (label < 0) {
            std::fill_n(dx, rows.width, T{});
          } else {
            logits.gradient(label, spec.smoothing, launch.input(2)[row], *launch.input(3), dx);
            std::fill_n(dx + logits.classes, spec.padding, T{});
          }
        }
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::LinearCrossEntropy& spec, const Operands& operands,
                                Threads threads) {
  return with_type(operands.inputs[0].dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<LinearCrossEntropy<T>>(spec, operands, threads);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::TopK& spec, const Operands& operands,
                                Threads threads) {
  const auto is_right = [k = spec.k](const Launch&, std::int64_t, auto logits, std::int32_t label) {
    if (label >= logits.classes) return std::numeric_limits<double>::quiet_NaN();
    const float own = logits.of(label);
    const float ahead = logits.sum([=](Floats x, Ints classes) {
      return ((x > own) | ((x == own) & (classes < label))) ? splat(1) : Floats{};
    });
    return !std::isnan(own) && static_cast<std::int64_t>(ahead) < k ? 1.0 : 0.0;
  };
  return tally_rows(operands, 0, threads, is_right);
}

std::unique_ptr<Kernel> prepare(const kernels::SumValues& spec, const Operands& operands,
                                Threads threads) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  const std::int64_t pieces = ceil_div(count, piece_size);
  return make_kernel(pieces * sizeof(Tally), [=](const Launch& launch) {
    auto* parts = static_cast<Tally*>(launch.scratch);
    for_items(threads, pieces, piece_size, [&](std::int64_t piece) {
      const Range elements{piece * piece_size, std::min((piece + 1) * piece_size, count)};
      parts[piece] = {sum_in_doubles(launch.input(0), elements),
                      spec.weighted ? sum_in_doubles(launch.input(1), elements)
                                    : static_cast<double>(elements.size())};
    });
    Tally total;
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
      total = {total.sum + parts[piece].sum, total.count + parts[piece].count};
    }
    *launch.output<Tally>(0) = total;
  });
}

}  // namespace lockstep::cpu
