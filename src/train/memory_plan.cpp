#include "train/memory_plan.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/backends.hpp"
#include "train/internals.hpp"

namespace lockstep {
namespace {

/// Kernels are prepared only for a plan whose activations fit, since that too takes memory.
MemoryPlan with_micro_batch(MemoryPlan memory, std::int64_t micro_batch, std::size_t room,
                            Executor& executor) {
  memory.micro_batch = micro_batch;
  memory.workspace = executor.estimate_workspace(micro_batch);
  if (memory.total() <= room) memory.workspace = executor.plan_for(micro_batch).workspace_bytes();
  return memory;
}

}  // namespace

std::size_t free_memory(const Strategy& strategy) {
  std::array<std::uint64_t, 1> bytes{device_of(strategy).available_bytes() /
                                     backend_of(strategy).sharers};
  strategy.communicator().all_reduce(bytes, Reduction::min);
  return bytes[0];
}

MemoryPlan fit_into(MemoryPlan memory, std::size_t room, Executor& executor) {
  memory = with_micro_batch(memory, memory.micro_batch, room, executor);
  if (memory.total() <= room) return memory;

  // A tenth is left, so that the advice still holds when the job starts again.
  const std::size_t safe = room - room / 10;
  std::string remedy = "Use a smaller model or --batch-size, or fewer ranks on each host.";
  for (std::int64_t size = memory.micro_batch / 2; size > 0; size /= 2) {
    if (with_micro_batch(memory, size, safe, executor).total() > safe) continue;
    remedy = fmt::format("Add --micro-batch {}, which keeps the batch size and fits.", size);
    break;
  }
  reject("a step on {} at once takes {} a rank, and there is room for {}.\n{}",
         plural(memory.micro_batch, "example"), format_bytes(memory.total()), format_bytes(room),
         remedy);
}

std::string to_string(const MemoryPlan& memory) {
  return fmt::format(
      "{} a rank: variables {}, gradient {}, optimizer {}, input {}, activations of {} {}",
      format_bytes(memory.total()), format_bytes(memory.variables),
      format_bytes(memory.gradients()), format_bytes(memory.optimizer), format_bytes(memory.input),
      plural(memory.micro_batch, "example"), format_bytes(memory.workspace));
}

}  // namespace lockstep
