// The kernels of the losses and metrics. Each forward kernel gives a Tally: a sum and its count.
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/transcendental.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// One row of logits.
struct Logits {
  const float* values;
  std::int64_t classes;

  /// The label's logit. A label past the last class gives a NaN, so that the update is skipped.
  float of(std::int32_t label) const {
    return label < classes ? values[label] : std::numeric_limits<float>::quiet_NaN();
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
};

/// A kernel that sums `loss(launch, row, Logits, label)` over the rows that have a label, and
/// counts those rows. It calls `loss` for every row, and adds in row order whatever the thread
/// count.
template <class Loss>
std::unique_ptr<Kernel> tally_rows(const Operands& operands, Threads threads, Loss loss) {
  const Rows rows(operands.inputs[0].shape);
  return make_kernel(rows.count * sizeof(double), [=](const Launch& launch) {
    const auto* labels = launch.input<std::int32_t>(1);
    auto* losses = static_cast<double*>(launch.scratch);
    threads.split(rows.count, grain_for(rows.width), [&](Range share, int) {
      const FlushDenormals flush;
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        const Logits logits{launch.input(0) + row * rows.width, rows.width};
        losses[row] = loss(launch, row, logits, std::max(labels[row], 0));
      }
    });
    Tally tally;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      if (labels[row] >= 0) tally = {tally.sum + losses[row], tally.count + 1};
    }
    *launch.output<Tally>(0) = tally;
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
  const double smoothing = spec.smoothing;
  const auto loss = [=](const Launch& launch, std::int64_t row, Logits logits, std::int32_t label) {
    // Subtracting the largest logit keeps the sum from overflowing or cancelling.
    const float top = logits.largest();
    const float log_sum = std::log(logits.sum([=](Floats x, Ints) { return exp(x - top); }));
    launch.output(1)[row] = top + log_sum;
    const double gap = static_cast<double>(top) - logits.of(label);
    if (smoothing == 0) return log_sum + gap;
    const double gaps = logits.sum([=](Floats x, Ints) { return top - x; });
    return log_sum + (1 - smoothing) * gap + smoothing * gaps / static_cast<double>(logits.classes);
  };
  return tally_rows(operands, threads, loss);
}

std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward& spec, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.inputs[0].shape);
  const float for_others = spec.smoothing / static_cast<float>(rows.width);
  const float for_label = 1 - spec.smoothing + for_others;
  return make_kernel([=](const Launch& launch) {
    threads.split(rows.count, grain_for(rows.width), [&](Range share, int) {
      // Denormal gradients would also slow down the GEMMs that read them.
      const FlushDenormals flush;
      for (std::int64_t row = share.begin; row < share.end; ++row) {
        const float* x = launch.input(0) + row * rows.width;
        const std::int32_t label = launch.input<std::int32_t>(1)[row];
        const float log_sum_exp = launch.input(2)[row];
        const float seed = label < rows.width ? *launch.input(3) : std::nanf("");
        float* dx = launch.output(0) + row * rows.width;
        if (label < 0) {
          std::fill_n(dx, rows.width, 0.0F);
          continue;
        }
        for_vectors({0, rows.width}, [=](auto at) {
          const Floats target = at.indices() == label ? splat(for_label) : splat(for_others);
          at.store(dx, seed * (exp(at.load(x) - log_sum_exp) - target));
        });
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::TopK& spec, const Operands& operands,
                                Threads threads) {
  const auto is_right = [k = spec.k](const Launch&, std::int64_t, Logits logits,
                                     std::int32_t label) {
    if (label >= logits.classes) return std::numeric_limits<double>::quiet_NaN();
    const float own = logits.of(label);
    const float ahead = logits.sum([=](Floats x, Ints classes) {
      return ((x > own) | ((x == own) & (classes < label))) ? splat(1) : Floats{};
    });
    return !std::isnan(own) && static_cast<std::int64_t>(ahead) < k ? 1.0 : 0.0;
  };
  return tally_rows(operands, threads, is_right);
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
