#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/device.hpp"
#include "device/rank_link.hpp"
#include "graph/memory.hpp"
#include "graph/program.hpp"

namespace lockstep {

class Plan;

/// The types that a node's kernel works on, in a batch of this size.
Operands operands_of(const Program& program, const Node& node, std::int64_t batch);

/// What one of a plan's kernels has taken so far, on the host's clock.
struct KernelTime {
  std::int64_t calls = 0;
  double seconds = 0;
};

/// Follows a plan as it runs.
class PlanWatcher {
 public:
  virtual ~PlanWatcher() = default;
  virtual void backward_begins() = 0;
  /// Where a run adds up its kernels' times, with an entry for each instruction. Empty if it
  /// should not.
  virtual std::span<KernelTime> kernel_times(const Plan& plan) = 0;
};

/// A program compiled for one batch size: a flat list of prepared kernels and their addresses.
class Plan {
 public:
  /// The program must outlive the plan. `batch` may be 0.
  Plan(const Program& program, std::int64_t batch, Device& device, const FixedAddresses& pins);

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  /// Sets where the workspace lies. It costs nothing if that has not changed.
  void bind(std::byte* workspace);
  /// Where to put an input before a run, or to find an output after it.
  void* address_of(ValueId value) const { return address_of_block(memory_.block_of[value]); }

  /// Enqueues every kernel. It allocates nothing.
  void run(Stream& stream, RankLink& link, PlanWatcher* watcher = nullptr) const;

  /// How many instructions it has, and what each does.
  std::size_t size() const { return instructions_.size(); }
  const Operation& operation(std::size_t index) const {
    return *instructions_[index].node->operation;
  }
  Operands operands(std::size_t index) const {
    return operands_of(program_, *instructions_[index].node, batch_);
  }

 private:
  struct Instruction {
    enum class Action : std::uint8_t { kernel, zero, store, sum };

    Action action = Action::kernel;
    const Node* node = nullptr;
    std::unique_ptr<Kernel> kernel;
    std::size_t scratch_block = 0;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    void* scratch = nullptr;
  };

  void compile(std::size_t index, Device& device);
  void execute(const Instruction& instruction, Stream& stream, RankLink& link,
               KernelTime* time) const;
  std::size_t bytes_of(ValueId value) const;
  void* address_of_block(std::size_t index) const;

  const Program& program_;
  std::int64_t batch_;
  Blocks memory_;
  std::vector<Instruction> instructions_;
  /// The index of the first that reads the loss's seed, or their count.
  std::size_t backward_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::byte* workspace_ = nullptr;
};

}  // namespace lockstep
