#include "step/planning.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "graph/builtin.hpp"
#include "runtime/settings.hpp"
#include "step/train_step.hpp"

namespace lockstep {
namespace {

/// The bytes that one rank needs to train.
struct MemoryPlan {
  std::int64_t micro_batch = 0;
  std::size_t variables = 0;
  std::size_t gradient = 0;
  std::size_t optimizer = 0;
  std::size_t input = 0;
  std::size_t workspace = 0;

  std::size_t total() const { return variables + gradient + optimizer + input + workspace; }
};

/// For a share of `examples`. Kernels are prepared only for a plan whose activations fit into
/// `room`, since preparing them takes memory too.
MemoryPlan plan_memory(TrainStep& step, std::int64_t examples, std::int64_t micro_batch,
                       std::size_t room) {
  MemoryPlan memory{.micro_batch = micro_batch,
                    .variables = padded_end(step.replica().parameters().slots()) * sizeof(float),
                    .gradient = step.accumulator().bytes(micro_batch < examples),
                    .optimizer = step.update().bytes() + step.sync().bytes() +
                                 step.replica().parameters().average().size_bytes(),
                    .workspace = step.executor().estimate_workspace(micro_batch)};
  for (const Input& input : step.program().inputs) {
    memory.input += (1 + data::LoaderOptions{}.prefetch) *
                    step.program().types[input.value].in_batch(examples).bytes();
  }
  if (memory.total() <= room) {
    memory.workspace = step.executor().plan_for(micro_batch).workspace_bytes();
  }
  return memory;
}

/// Names a micro-batch that would fit, if there is one.
[[noreturn]] void reject_too_large(TrainStep& step, std::int64_t examples, const MemoryPlan& memory,
                                   std::size_t room) {
  // A tenth is left, so that the advice still holds when the job starts again.
  const std::size_t safe = room - room / 10;
  std::string remedy =
      "Use a smaller model or `FitOptions::batch_size`, or fewer ranks on each host.";
  for (std::int64_t size = memory.micro_batch / 2; size > 0; size /= 2) {
    if (plan_memory(step, examples, size, safe).total() > safe) continue;
    remedy = fmt::format(
        "Add `TrainerOptions::micro_batch = {}`, which keeps the batch size and fits.", size);
    break;
  }
  reject("a step on {} at once takes {} a rank, and there is room for {}.\n{}",
         plural(memory.micro_batch, "example"), format_bytes(memory.total()), format_bytes(room),
         remedy);
}

/// Whether every step would have a micro-batch of one example.
bool has_lone_example(const TrainStep& step, std::int64_t batch_size, std::int64_t largest_share) {
  const auto leaves_one = [&](std::int64_t examples) {
    const std::int64_t micro_batch = step.replica().micro_batch_of(examples);
    // A run that has begun with an example left over cannot change its batch size.
    return micro_batch == 1 ||
           (!step.options().resumes && examples > 0 && examples % micro_batch == 1);
  };
  // In these two modes the ranks' shares do not decide which examples are normalized together.
  if (step.options().exact) return batch_size == 1 || leaves_one(batch_size);
  if (step.has_sync_batch_norm()) return batch_size == 1;
  const int ranks = step.context().ranks();
  const bool is_even = largest_share == ceil_div(batch_size, ranks);
  return leaves_one(largest_share) || (is_even && leaves_one(batch_size / ranks));
}

/// Batch norm can take one image, which has many positions, but not one vector.
void reject_batch_norm_of_vectors(const Program& program, std::int64_t batch_size) {
  for (const Node& node : program.nodes) {
    const auto statistics = spec_of<kernels::BatchStatistics>(*node.operation);
    if (!statistics || statistics->positions > 1) continue;
    const std::string& mean =
        std::ranges::find(program.variables, node.inputs[2], &Variable::value)->name;
    reject(
        "in each step, the batch norm {} would get one example alone, and one value has no "
        "variance.\n{}",
        mean.substr(0, mean.rfind('.')),
        batch_size == 1 ? "Use a `FitOptions::batch_size` of 2 or more."
                        : "Choose `FitOptions::batch_size`, `TrainerOptions::micro_batch` and the "
                          "ranks so that each micro-batch has 2 examples or more.");
  }
}

}  // namespace

Program record_on_all_ranks(Context& context, const Model& model, Mode mode,
                            const RecordOptions& options) {
  Program program = build_program(model, mode, options.on(*context.device));
  SettingsTable lines;
  for (const std::string& line : describe_portably(program)) lines.add("model", "the model", line);
  lines.require_agreement(context.communicator);
  return program;
}

std::size_t free_memory(Context& context) {
  std::array<std::uint64_t, 1> bytes{context.device->available_bytes() / context.ranks_on_device};
  context.communicator.all_reduce(bytes, Reduction::min);
  return bytes[0];
}

void check_sync_batch_norm(const TrainStep& step, std::int64_t examples) {
  const std::int64_t micro_batch = step.replica().micro_batch_of(examples);
  if (!step.has_sync_batch_norm() || micro_batch == examples) return;
  reject(
      "synchronized batch norm needs a rank's {0} examples at once, and the micro-batch is {1}.\n"
      "Use `TrainerOptions::batch_norm = BatchNorm::local`, more ranks, or a "
      "`TrainerOptions::micro_batch` of {0}.",
      examples, micro_batch);
}

void check_exact_batch(const TrainStep& step, std::int64_t batch_size) {
  const std::int64_t least = ceil_div(batch_size, most_exact_micro_batches);
  if (!step.options().exact || step.replica().micro_batch_of(batch_size) >= least) return;
  reject(
      "`TrainerOptions::exact` adds up at most {} micro-batches a step.\nFor a batch of {}, use a "
      "`TrainerOptions::micro_batch` of {} or more.",
      most_exact_micro_batches, batch_size, least);
}

std::string plan_step(TrainStep& step, std::int64_t batch_size, std::int64_t largest_share,
                      std::size_t room) {
  if (has_lone_example(step, batch_size, largest_share)) {
    reject_batch_norm_of_vectors(step.program(), batch_size);
  }
  check_exact_batch(step, batch_size);
  check_sync_batch_norm(step, largest_share);
  const MemoryPlan memory =
      plan_memory(step, largest_share, step.replica().micro_batch_of(largest_share), room);
  if (memory.total() > room) reject_too_large(step, largest_share, memory, room);
  return fmt::format(
      "planned memory {} a rank: parameters {}, gradient {}, optimizer {}, input {}, activations "
      "of {} {}{}",
      format_bytes(memory.total()), format_bytes(memory.variables), format_bytes(memory.gradient),
      format_bytes(memory.optimizer), format_bytes(memory.input),
      plural(memory.micro_batch, "example"), format_bytes(memory.workspace),
      step.sync().traits().memory_note);
}

}  // namespace lockstep
