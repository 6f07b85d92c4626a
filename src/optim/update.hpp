#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/optim/optimizer.hpp>

#include "device/bound_kernel.hpp"
#include "device/step_state.hpp"

namespace lockstep::optim {

/// What an update works on. All addresses are in device memory.
struct UpdateOperands {
  float* weights = nullptr;
  /// Summed over all ranks, at least within `shares`, and laid out like the weights.
  float* gradient = nullptr;
  /// How far the segments reach.
  std::int64_t elements = 0;
  std::vector<kernels::Segment> segments;
  /// The running statistics. Their sums lie in `gradient`, after those of the weights.
  kernels::TrackStatistics tracking;
  /// The lengths of the arenas that `gradient` and `weights` begin.
  std::int64_t gradient_arena = 0;
  std::int64_t variable_arena = 0;
  /// The parts of those arenas that this rank updates, in order. No variable has a part in two.
  std::vector<Range> shares;
  /// Where other ranks update the rest: sums elements over all ranks, in the stream's order.
  std::function<void(double*, std::int64_t, Stream&)> sum;
  /// Both summed over all ranks.
  Tally* loss = nullptr;
  Tally* examples = nullptr;
  StepSettings* settings = nullptr;
};

/// One array of an optimizer's state, for this rank's shares of the weights.
struct State {
  std::string name;
  Buffer values;
};

/// The last two parts of a step: decide from the reduced gradient, and commit. Neither needs the
/// host.
class Update {
 public:
  /// Throws InputError for settings out of range.
  Update(Device& device, const Optimizer& optimizer, double clip_norm,
         const UpdateOperands& operands);

  void run(Stream& stream) const;
  /// In device memory.
  UpdateDecision* decision() const { return decision_.as<UpdateDecision>(); }
  const std::vector<State>& state() const { return state_; }

  /// The part of a variable that this rank updates, and where that begins in each array of state.
  struct Holding {
    Range elements;
    std::int64_t offset = 0;
  };
  Holding holding(Range variable) const;

 private:
  class Builder;

  /// A part of the arenas that this rank updates.
  struct Share {
    Range elements;
    /// What its kernels are given: its weights, widened to begin where an operand may. Two shares'
    /// windows can overlap, so only `elements` says whose a weight is.
    Range window;
    /// Where the window begins in each array of state.
    std::int64_t offset = 0;
  };

  std::vector<Share> shares_;
  Buffer decision_;
  std::vector<State> state_;
  std::vector<Buffer> temporaries_;
  std::vector<std::function<void(Stream&)>> actions_;
};

/// The optimizer's name and every setting.
std::string describe(const Optimizer& optimizer);

}  // namespace lockstep::optim
