#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/optim/optimizer.hpp>

#include "device/bound_kernel.hpp"
#include "device/step_state.hpp"
#include "graph/program.hpp"

namespace lockstep::optim {

/// Among how many ranks an update is divided, and which of them this is.
struct Shard {
  int index = 0;
  int count = 1;
};

/// What an update works on. All addresses are in device memory.
struct UpdateOperands {
  const Program& training;
  float* weights = nullptr;
  /// The gradient is laid out like the weights, and is left as it is. It is all-reduced at least
  /// within `shares`, and in the whole of each parameter that has one owner.
  float* gradient = nullptr;
  /// One for each of the program's gradients.
  std::vector<kernels::Segment> segments;
  /// The running statistics. Their sums lie in `gradient`, after those of the weights.
  kernels::TrackStatistics tracking;
  /// The lengths of the arenas that `gradient` and `weights` begin.
  std::int64_t gradient_arena = 0;
  std::int64_t variable_arena = 0;
  /// The parts of those arenas in which this rank takes norms and runs fused kernels, in order. No
  /// parameter or buffer has a part in two.
  std::vector<Range> shares;
  Shard shard;
  /// Adds the squared norms of the other ranks' shares, if they have any, in the stream's order.
  std::function<void(double*, std::int64_t, Stream&)> all_reduce_norms;
  /// Both tallies are all-reduced.
  Tally* loss = nullptr;
  Tally* examples = nullptr;
  StepSettings* settings = nullptr;
  /// The moving average of the weights, if there is one. It is as long as the gradient.
  float* average = nullptr;
  double average_decay = 0;
};

/// One tensor of an optimizer's state, such as the "mean" of "fc.weight".
struct State {
  std::string key;
  std::string parameter;
  Shape shape;
  /// The elements of it that this rank holds, and where the first of them lies.
  Range held;
  float* values = nullptr;
};

/// What this rank updates of one parameter.
struct Ownership {
  /// It counts from the start of the arena, and may be empty.
  Range elements;
  /// A recorded rule need not be element-wise, so one rank gets all of such a parameter.
  bool has_one_owner = false;
};

/// The optimizer's step: it decides from the all-reduced gradient whether to update and how to
/// clip, and then updates the weights and the running statistics. All of it runs on the device.
class Update {
 public:
  /// Throws InputError for settings out of range, and for a rule that does not fit.
  Update(Device& device, const Optimizer& optimizer, double clip_norm,
         const UpdateOperands& operands);
  Update(const Update&) = delete;
  Update& operator=(const Update&) = delete;

  void run(Stream& stream) const;
  /// Moves the average of the weights, if there is one. All weights must have arrived.
  void average(Stream& stream) const;

  /// The last step's decision, in device memory.
  UpdateDecision* decision() const { return decision_.as<UpdateDecision>(); }
  /// All ranks list the same tensors in the same order, whatever they hold of them.
  const std::vector<State>& state() const { return state_; }
  /// The memory in which the state lies.
  const std::vector<Buffer>& state_buffers() const { return state_buffers_; }
  /// The memory that the state and the rules' intermediate results take.
  std::size_t bytes() const;
  /// The recorded rules, in lines that are the same on ranks that have the same rules.
  const std::vector<std::string>& description() const { return description_; }

  /// A line that says what each rule updates. It is empty if there is only one rule.
  const std::string& summary() const { return summary_; }

  /// One for each of the segments.
  const std::vector<Ownership>& ownership() const { return ownership_; }
  /// The part of a parameter or buffer that lies in this rank's shares.
  Range share_of(Range variable) const;

 private:
  class Builder;
  using Actions = std::vector<std::function<void(Stream&)>>;

  std::vector<Range> shares_;
  std::vector<Ownership> ownership_;
  Buffer decision_;
  std::vector<State> state_;
  std::vector<Buffer> state_buffers_;
  /// The rules run one after the other, and share it.
  Buffer workspace_;
  /// Norms, rates and directions, which last for one step.
  std::vector<Buffer> temporaries_;
  std::vector<std::string> description_;
  std::string summary_;
  Actions actions_;
  Actions averaging_;
};

}  // namespace lockstep::optim
