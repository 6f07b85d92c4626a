#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include <lockstep/data/batch.hpp>

#include "graph/plan.hpp"

namespace lockstep {

/// Waits for a stream whose kernels and memory are about to go.
void drain(Stream& stream) noexcept;

void copy_and_wait(Stream& stream, void* to, const void* from, std::size_t bytes);

/// The scratch arena that all of a replica's plans share. It grows to the largest.
class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device) {}
  Device& device() const { return device_; }
  /// Changes whenever the memory does. Its address may come back with another size.
  std::int64_t generation() const { return generation_; }
  std::byte* reserve(std::size_t bytes, Stream& stream);
  /// Gives the memory back until a plan next runs.
  void release(Stream& stream);

 private:
  Device& device_;
  Buffer buffer_;
  std::int64_t generation_ = 0;
};

/// Runs one program on batches of any size, with a plan for each size that it has met.
class Executor {
 public:
  /// What it is given must outlive it. Only a program for training needs collectives and a watcher.
  Executor(const Program& program, FixedAddresses addresses, Workspace& workspace,
           PlanCollectives* collectives = nullptr, PlanWatcher* watcher = nullptr)
      : program_(program),
        addresses_(std::move(addresses)),
        workspace_(workspace),
        collectives_(collectives),
        watcher_(watcher) {}

  /// Enqueues the program for some of the batch's examples, or for none. The batch's
  /// memory, the host's or the device's, must stay as it is until then. The plan knows where the
  /// outputs will be. Unless `examples` begin the batch, this must follow the run of those before
  /// them, with no change to the weights and no other use of the workspace between the two.
  const Plan& run(const data::Batch& batch, Range examples, Stream& stream);

  Plan& plan_for(std::int64_t examples);
  /// The workspace of such a plan without its kernels' scratch, for which nothing is prepared.
  std::size_t estimate_workspace(std::int64_t examples) const;

 private:
  const Program& program_;
  FixedAddresses addresses_;
  Workspace& workspace_;
  PlanCollectives* collectives_;
  PlanWatcher* watcher_;
  std::map<std::int64_t, Plan> plans_;
  /// The workspace's generation in the latest run.
  std::optional<std::int64_t> generation_;
};

}  // namespace lockstep
