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
  /// The gradient is all-reduced, at least within `shares`, and laid out like the weights.
  float* gradient = nullptr;
  /// How far the segments reach.
  std::int64_t elements = 0;
  std::vector<kernels::Segment> segments;
  /// The running statistics. Their sums lie in `gradient`, after those of the weights.
  kernels::TrackStatistics tracking;
  /// The lengths of the arenas that `gradient` and `weights` begin.
  std::int64_t gradient_arena = 0;
  std::int64_t variable_arena = 0;
  /// The parts of those arenas that this rank updates, in order. No parameter or buffer has a part
  /// in two.
  std::vector<Range> shares;
  /// Adds the squared norms of the other ranks' shares, if they have any, in the stream's order.
  std::function<void(double*, std::int64_t, Stream&)> all_reduce_norms;
  /// Both tallies are all-reduced.
  Tally* loss = nullptr;
  Tally* examples = nullptr;
  StepSettings* settings = nullptr;
};

/// One array of an optimizer's state, for this rank's shares of the weights.
struct State {
  std::string name;
  Buffer values;
};

/// The optimizer's step: it decides from the all-reduced gradient whether to update and how to
/// clip, and then updates the weights and the running statistics. All of it runs on the device.
class Update {
 public:
  /// Throws InputError for settings out of range.
  Update(Device& device, const Optimizer& optimizer, double clip_norm,
         const UpdateOperands& operands);

  void run(Stream& stream) const;
  /// The last step's decision, in device memory.
  UpdateDecision* decision() const { return decision_.as<UpdateDecision>(); }
  const std::vector<State>& state() const { return state_; }

  /// The part of a parameter that this rank updates, and where that begins in each array of state.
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
    /// The range that the share's kernels get: its weights, extended down to an aligned address.
    /// Two shares' windows can overlap, so only `elements` says which share owns a weight.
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

}  // namespace lockstep::optim
