#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/optim/optimizer.hpp>

#include "device/step_state.hpp"
#include "graph/plan.hpp"

namespace lockstep::optim {

/// One parameter, and the step's records. All addresses are in device memory.
struct RuleOperands {
  std::string name;
  Shape shape;
  bool decays = true;
  float* weight = nullptr;
  /// The sum over the global batch, which `decision` scales.
  float* gradient = nullptr;
  StepSettings* settings = nullptr;
  UpdateDecision* decision = nullptr;
};

/// A rule's update of one parameter, as a program. Every rank records it, to learn its state, and
/// the ranks that update the parameter plan it too.
class RecordedRule {
 public:
  struct StateTensor {
    std::string key;
    Shape shape;
    ValueId value = no_value;
  };

  /// Throws InputError for a rule that does not fit the parameter. The device must outlive it.
  RecordedRule(const Custom& optimizer, const RuleOperands& operands, Device& device);
  RecordedRule(const RecordedRule&) = delete;
  RecordedRule& operator=(const RecordedRule&) = delete;

  const Program& program() const { return program_; }
  const std::vector<StateTensor>& state() const { return state_; }

  /// Prepares the kernels, with an address for each tensor of `state`. Returns the bytes that `run`
  /// needs as its workspace.
  std::size_t plan(Device& device, std::span<float* const> state);
  /// Enqueues the update. It allocates nothing.
  void run(std::byte* workspace, Stream& stream);

 private:
  class Recorder;

  std::vector<StateTensor> state_;
  FixedAddresses addresses_;
  /// For each of the program's outputs, the weight or state that it replaces.
  std::vector<ValueId> replaced_;
  Program program_;
  std::optional<Plan> plan_;
};

}  // namespace lockstep::optim
