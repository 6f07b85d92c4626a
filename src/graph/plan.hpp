// A plan is a program compiled for one batch size, with an address for each value.
//
// Values that share memory form a block: a view with its source, and an output with the input that
// it overwrites. Blocks whose lifetimes do not overlap share the workspace. A block may also borrow
// the memory of gradients that are not yet written.
//
// Packed weights lie at the start of the workspace, at the same place for every batch size, so that
// all micro-batches of a step can share them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "device/device.hpp"
#include "device/plan_collectives.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// The values that lie outside the workspace, such as parameters and gradients, and where.
using FixedAddresses = std::map<ValueId, void*>;

struct Block {
  std::size_t bytes = 0;
  /// The nodes that first and last use it.
  std::size_t first = 0;
  std::size_t last = 0;
  /// The block's address, if it lies outside the workspace.
  void* address = nullptr;
  /// Otherwise, the block's place in the workspace.
  std::size_t offset = 0;
  /// Whether its address holds nothing of use before node `first`, as is so with a gradient.
  bool may_be_lent = false;
  /// Whether it holds packed weights, which must outlast a run.
  bool is_kept = false;
};

struct Blocks {
  std::vector<Block> blocks;
  /// For each value, the index of its block in `blocks`.
  std::vector<std::size_t> block_of;
};

/// Groups the values of a batch of `batch` examples into blocks.
Blocks find_blocks(const Program& program, std::int64_t batch, const FixedAddresses& fixed);

/// Gives each block without an address an offset or a borrowed address, and returns the size of the
/// workspace.
std::size_t place_blocks(std::span<Block> blocks);

class Plan;

/// The types that a node's kernel works on, in a batch of this size.
Operands operands_of(const Program& program, const Node& node, std::int64_t batch);

/// What one of a plan's kernels has taken so far, on the host's clock.
struct KernelTime {
  std::int64_t calls = 0;
  double seconds = 0;
};

/// Observes a plan as it runs, for profiling.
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
  Plan(const Program& program, std::int64_t batch, Device& device, const FixedAddresses& fixed);

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  /// Sets where the workspace lies. It costs nothing if that has not changed.
  void bind(std::byte* workspace);
  /// Where to put an input before a run, or to find an output after it.
  void* address_of(ValueId value) const { return address_of_block(memory_.block_of[value]); }

  /// Enqueues every kernel. It allocates nothing. With `reuse_packed_weights`, a plan of the same
  /// program must have been the last to run in this workspace, and on the same weights.
  void run(Stream& stream, PlanCollectives& link, PlanWatcher* watcher = nullptr,
           bool reuse_packed_weights = false) const;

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
    enum class Action : std::uint8_t { kernel, zero, store, all_reduce };

    Action action = Action::kernel;
    bool packs_weights = false;
    const Node* node = nullptr;
    std::unique_ptr<Kernel> kernel;
    std::size_t scratch_block = 0;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
    void* scratch = nullptr;
  };

  void compile(std::size_t index, Device& device);
  void execute(const Instruction& instruction, Stream& stream, PlanCollectives& link,
               KernelTime* time) const;
  std::size_t bytes_of(ValueId value) const;
  void* address_of_block(std::size_t index) const;

  const Program& program_;
  std::int64_t batch_;
  Blocks memory_;
  std::vector<Instruction> instructions_;
  /// The index of the instruction that begins the backward pass, or the instruction count if there
  /// is none.
  std::size_t backward_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::byte* workspace_ = nullptr;
};

}  // namespace lockstep
