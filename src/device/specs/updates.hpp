// The kernels that accumulate gradients and update weights.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/optim/built_in.hpp>

namespace lockstep::kernels {

// The optimizer's update. These run on all ranks with the same input and must give the same bits
// whatever the thread count. They work on flat arenas, in the given segments only.

/// One parameter, or the part of it that a rank updates.
struct Segment {
  Range elements;
  bool decays = false;
};

/// values [n] -> sums f64 [segments]: of squares. Finite values never overflow it.
struct SumSquares {
  std::vector<Segment> segments;
};

/// loss Tally, squares f64 [segments] -> UpdateDecision, updated. It commits the update (lets the
/// optimizer apply it) if targets were counted and the norm is finite. Clipping multiplies by
/// min(1, clip_norm / (norm + 1e-6)), as in PyTorch.
struct Decide {
  double clip_norm = 0;
  /// The last this many squares are those of running statistics. They are no part of the norm, but
  /// make it NaN unless they are finite.
  std::int64_t statistics = 0;
};

/// gradient [n], StepSettings, UpdateDecision -> weights [n], velocity? [n], both updated.
/// There is a velocity if there is momentum. The rate is StepSettings', here and below.
struct SgdUpdate {
  optim::Sgd settings;
  std::vector<Segment> segments;
};

/// gradient [n], StepSettings, UpdateDecision -> weights [n], mean [n], square [n], all updated.
struct AdamWUpdate {
  optim::AdamW settings;
  std::vector<Segment> segments;
  /// Makes it Adam, which adds the decay to the gradient and does not shrink the weights.
  bool l2_penalty = false;
};

// LARS and LAMB scale the step of each segment that decays by a trust ratio, which is 1 for the
// other segments and where a norm is 0. `*_squares` are f64 [segments], as SumSquares gives them.

/// gradient [n], StepSettings, UpdateDecision, gradient_squares, weight_squares -> weights [n],
/// velocity [n], both updated. With g the scaled gradient: ratio = trust |w| / (|g| + decay |w|);
/// velocity = momentum velocity + lr ratio (g + decay w); w -= velocity.
struct LarsUpdate {
  optim::Lars settings;
  std::vector<Segment> segments;
};

/// weights [n], UpdateDecision -> gradient [n], mean [n], square [n], all updated. The gradient
/// becomes the direction: Adam's, with both bias corrections, plus decay w.
struct LambDirection {
  optim::Lamb settings;
  std::vector<Segment> segments;
};

/// direction [n], StepSettings, UpdateDecision, direction_squares, weight_squares -> weights [n],
/// updated: w -= lr (|w| / |direction|) direction.
struct LambUpdate {
  std::vector<Segment> segments;
};

/// A running average, and the weight that each step has in it.
struct Average {
  Range elements;
  float momentum = 0;
};

/// sums [n], examples Tally, UpdateDecision -> buffers [m], updated. An average moves towards its
/// sum / examples.count. At each of `counters`, the two elements that hold an i64 gain 1.
struct TrackStatistics {
  std::vector<Average> averages;
  std::vector<std::int64_t> counters;
};

// Accumulating gradients and averaging replicas

/// Fixed-point numbers, held in f64: the multiples of `step`, a power of two. Their sums are exact,
/// and so the same in any order, as long as they stay below 2^53 steps.
struct Grid {
  double step = 1;
  /// A number that is larger becomes a NaN.
  double limit = 1;
};

/// x (f32 or f64) -> sum f64, updated: it gains x, rounded to the grid. With `begins`, it was 0.
struct AddOnGrid {
  Grid grid;
  bool begins = false;
};

/// x f64 -> y: rounded to the nearest f32.
struct RoundToFloat {};

/// x, factor [1] -> y=x: each element times the factor.
struct Scale {};

/// a, b -> y=a or y=b: the element-wise sum, of f32 or f64.
struct Add {};

}  // namespace lockstep::kernels
