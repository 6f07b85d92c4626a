// The optimizer's kernels, and those that accumulate gradients. Threads take whole pieces, which
// are cut without regard to the thread count, so the bits do not depend on it.
#include "device/formulas/updates.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/step_state.hpp"

namespace lockstep::cpu {
namespace {

/// A float's square is exact in a double, and the order of the additions is fixed here. So the
/// result is also the same on every instruction set.
double sum_of_squares(const float* values, std::int64_t count) {
  constexpr int chains = 32;
  std::array<double, chains> sums{};
  const auto add_squares = [&](const float* from, std::int64_t size) {
    for (int index = 0; index < size; ++index)
      sums[index] += static_cast<double>(from[index]) * from[index];
  };
  for (; count >= chains; count -= chains, values += chains) add_squares(values, chains);
  add_squares(values, count);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// Calls `step(first input, outputs...)` for the elements, with the outputs of the given numbers.
template <std::size_t... output, class Step>
void apply(const Launch& launch, Range elements, Step step) {
  const float* input = launch.input(0);
  const std::array arrays{launch.output(output)...};
  for_vectors(elements, [=](auto at) {
    std::array values{at.load(arrays[output])...};
    step(at.load(input), values[output]...);
    (at.store(arrays[output], values[output]), ...);
  });
}

/// A kernel that applies `step_for(launch, UpdateDecision, Piece)` to each piece, if the decision
/// at `decision_input` commits.
template <std::size_t... output, class StepFor>
std::unique_ptr<Kernel> update(const std::vector<kernels::Segment>& segments, Threads threads,
                               std::size_t decision_input, StepFor step_for) {
  return make_kernel([=, pieces = cut(segments)](const Launch& launch) {
    const UpdateDecision& decision = *launch.input<UpdateDecision>(decision_input);
    if (!decision.commit) return;
    threads.split(std::ssize(pieces), grain_for(piece_size), [&](Range share, int) {
      // The state of a weight that gets no gradient decays through the denormals.
      const FlushDenormals flush;
      for (std::int64_t index = share.begin; index < share.end; ++index)
        apply<output...>(launch, pieces[index].elements, step_for(launch, decision, pieces[index]));
    });
  });
}

double rate_of(const Launch& launch) {
  return launch.input<StepSettings>(1)->lr;
}

/// Gives `update` a `Step` that needs nothing but its settings and the rate.
template <class Step, class Settings>
auto steps_with(const Settings& settings) {
  return [=](const Launch& launch, const UpdateDecision& decision, const Piece& piece) {
    return Step(settings, rate_of(launch), decision, piece.decays);
  };
}

formulas::Squares squares_of(const Launch& launch, const Piece& piece) {
  return {launch.input<double>(3)[piece.segment], launch.input<double>(4)[piece.segment]};
}

template <class T, bool begins>
std::unique_ptr<Kernel> add_on_grid(kernels::Grid grid, std::int64_t count, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_shares(threads, count, 1, [&](Range share) {
      const T* __restrict x = launch.input<T>(0);
      auto* __restrict sum = launch.output<double>(0);
      const auto [step, limit] = grid;
      for (std::int64_t index = share.begin; index < share.end; ++index) {
        const double rounded = formulas::on_grid(x[index], step, limit);
        sum[index] = begins ? rounded : sum[index] + rounded;
      }
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::SumSquares& spec, const Operands& /*operands*/,
                                Threads threads) {
  const std::vector<Piece> pieces = cut(spec.segments);
  const std::size_t segments = spec.segments.size();
  return make_kernel(pieces.size() * sizeof(double), [=](const Launch& launch) {
    auto* parts = static_cast<double*>(launch.scratch);
    for_items(threads, std::ssize(pieces), piece_size, [&](std::int64_t index) {
      const Range elements = pieces[index].elements;
      parts[index] = sum_of_squares(launch.input(0) + elements.begin, elements.size());
    });
    auto* sums = launch.output<double>(0);
    std::fill_n(sums, segments, 0.0);
    for (std::size_t index = 0; index < pieces.size(); ++index)
      sums[pieces[index].segment] += parts[index];
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Decide& spec, const Operands& operands,
                                Threads /*threads*/) {
  const std::int64_t segments = operands.inputs[1].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const auto* squares = launch.input<double>(1);
    UpdateDecision& decision = *launch.output<UpdateDecision>(0);
    const double* statistics = squares + segments - spec.statistics;
    decision = formulas::decide(decision, std::accumulate(squares, statistics, 0.0),
                                std::accumulate(statistics, squares + segments, 0.0),
                                launch.input<Tally>(0)->count, spec.clip_norm);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::SgdUpdate& spec, const Operands& /*operands*/,
                                Threads threads) {
  if (spec.settings.nesterov) {
    return update<0, 1>(spec.segments, threads, 2,
                        steps_with<formulas::NesterovStep>(spec.settings));
  }
  const auto step = steps_with<formulas::SgdStep>(spec.settings);
  if (spec.settings.momentum == 0) return update<0>(spec.segments, threads, 2, step);
  return update<0, 1>(spec.segments, threads, 2, step);
}

std::unique_ptr<Kernel> prepare(const kernels::AdamWUpdate& spec, const Operands& /*operands*/,
                                Threads threads) {
  if (spec.l2_penalty) {
    return update<0, 1, 2>(spec.segments, threads, 2,
                           steps_with<formulas::AdamStep>(spec.settings));
  }
  return update<0, 1, 2>(spec.segments, threads, 2, steps_with<formulas::AdamWStep>(spec.settings));
}

std::unique_ptr<Kernel> prepare(const kernels::LarsUpdate& spec, const Operands& /*operands*/,
                                Threads threads) {
  const auto step = [settings = spec.settings](const Launch& launch, const UpdateDecision& decision,
                                               const Piece& piece) {
    return formulas::LarsStep(settings, rate_of(launch), decision, piece.decays,
                              squares_of(launch, piece));
  };
  return update<0, 1>(spec.segments, threads, 2, step);
}

std::unique_ptr<Kernel> prepare(const kernels::LambDirection& spec, const Operands& /*operands*/,
                                Threads threads) {
  const auto step = [settings = spec.settings](const Launch&, const UpdateDecision& decision,
                                               const Piece& piece) {
    return formulas::LambDirectionStep(settings, decision, piece.decays);
  };
  return update<0, 1, 2>(spec.segments, threads, 1, step);
}

std::unique_ptr<Kernel> prepare(const kernels::LambUpdate& spec, const Operands& /*operands*/,
                                Threads threads) {
  const auto step = [](const Launch& launch, const UpdateDecision&, const Piece& piece) {
    return formulas::LambStep(rate_of(launch), piece.decays, squares_of(launch, piece));
  };
  return update<0>(spec.segments, threads, 2, step);
}

std::unique_ptr<Kernel> prepare(const kernels::TrackStatistics& spec, const Operands& /*operands*/,
                                Threads /*threads*/) {
  return make_kernel([=](const Launch& launch) {
    if (!launch.input<UpdateDecision>(2)->commit) return;
    const FlushDenormals flush;
    const double examples = launch.input<Tally>(1)->count;
    for (const auto& [elements, momentum] : spec.averages)
      apply<0>(launch, elements, formulas::AverageStep(momentum, examples));
    for (const std::int64_t counter : spec.counters) {
      std::int64_t steps = 0;
      std::memcpy(&steps, launch.output(0) + counter, sizeof(steps));
      ++steps;
      std::memcpy(launch.output(0) + counter, &steps, sizeof(steps));
    }
  });
}

std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const auto make = x.dtype == DType::f64
                        ? (spec.begins ? add_on_grid<double, true> : add_on_grid<double, false>)
                        : (spec.begins ? add_on_grid<float, true> : add_on_grid<float, false>);
  return make(spec.grid, x.shape.elements(), threads);
}

std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat& /*spec*/, const Operands& operands,
                                Threads threads) {
  return make_kernel([=, count = operands.inputs[0].shape.elements()](const Launch& launch) {
    for_shares(threads, count, 1, [&](Range share) {
      const auto* x = launch.input<double>(0);
      float* y = launch.output(0);
      for (std::int64_t index = share.begin; index < share.end; ++index)
        y[index] = static_cast<float>(x[index]);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Scale& /*spec*/, const Operands& operands,
                                Threads threads) {
  return make_kernel([=, count = operands.inputs[0].shape.elements()](const Launch& launch) {
    const auto scaled = [factor = *launch.input(1)](Floats x) { return factor * x; };
    map(threads, count, launch.output(0), scaled, launch.input(0));
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Add& /*spec*/, const Operands& operands,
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
  return make_kernel([=](const Launch& launch) {
    const auto sum = [](Floats a, Floats b) { return a + b; };
    map(threads, count, launch.output(0), sum, launch.input(0), launch.input(1));
  });
}

}  // namespace lockstep::cpu
