#include "graph/plan.hpp"

#include <algorithm>
#include <chrono>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

void run_kernel(Kernel& kernel, const Launch& launch, Stream& stream, KernelTime* time) {
  if (time == nullptr) return stream.run(kernel, launch);
  const auto begin = std::chrono::steady_clock::now();
  stream.run(kernel, launch);
  time->seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  ++time->calls;
}

}  // namespace

Plan::Plan(const Program& program, std::int64_t batch, Device& device, const FixedAddresses& fixed)
    : program_(program), batch_(batch), memory_(find_blocks(program, batch, fixed)) {
  for (std::size_t index = 0; index < program.nodes.size(); ++index) compile(index, device);
  const auto reads_seed = [&](const Instruction& instruction) {
    return std::ranges::any_of(program.losses, [&](const LossTerm& loss) {
      return std::ranges::count(instruction.node->inputs, loss.seed) > 0;
    });
  };
  backward_ = std::ranges::find_if(instructions_, reads_seed) - instructions_.begin();
  // The workspace is never empty, so that it has an address.
  workspace_bytes_ = std::max(place_blocks(memory_.blocks), Buffer::alignment);
}

void Plan::compile(std::size_t index, Device& device) {
  const Node& node = program_.nodes[index];
  if (node.operation->traits().view) return;
  Instruction& instruction = instructions_.emplace_back();
  instruction.node = &node;
  instruction.packs_weights = memory_.blocks[memory_.block_of[node.outputs[0]]].is_kept;
  instruction.inputs.resize(node.inputs.size());
  instruction.outputs.resize(node.outputs.size());

  const auto per_example = [&](ValueId value) { return program_.types[value].per_example; };
  if (dynamic_cast<const Store*>(node.operation.get()) != nullptr) {
    instruction.action = Instruction::Action::store;
  } else if (dynamic_cast<const AllReduce*>(node.operation.get()) != nullptr) {
    instruction.action = Instruction::Action::all_reduce;
  } else if (batch_ == 0 && (std::ranges::any_of(node.inputs, per_example) ||
                             std::ranges::any_of(node.outputs, per_example))) {
    // The outputs are sums over no examples, which are zero. So kernels never meet an empty batch.
    instruction.action = Instruction::Action::zero;
  } else {
    const Operands operands = operands_of(program_, node, batch_);
    instruction.kernel = prepare_kernel(*node.operation, device, operands);
    instruction.scratch_block = memory_.blocks.size();
    memory_.blocks.push_back({instruction.kernel->scratch_bytes(), index, index});
  }
}

Operands operands_of(const Program& program, const Node& node, std::int64_t batch) {
  Operands operands;
  for (const ValueId id : node.inputs) operands.inputs.push_back(program.types[id].in_batch(batch));
  for (const ValueId id : node.outputs)
    operands.outputs.push_back(program.types[id].in_batch(batch));
  return operands;
}

void Plan::bind(std::byte* workspace) {
  if (workspace == workspace_) return;
  workspace_ = workspace;
  const auto address = [&](ValueId value) { return address_of(value); };
  for (Instruction& instruction : instructions_) {
    std::ranges::transform(instruction.node->inputs, instruction.inputs.begin(), address);
    std::ranges::transform(instruction.node->outputs, instruction.outputs.begin(), address);
    if (instruction.kernel) instruction.scratch = address_of_block(instruction.scratch_block);
  }
}

void Plan::run(Stream& stream, PlanCollectives& link, PlanWatcher* watcher,
               bool reuse_packed_weights) const {
  const auto times = watcher != nullptr ? watcher->kernel_times(*this) : std::span<KernelTime>();
  for (std::size_t index = 0; index < instructions_.size(); ++index) {
    if (watcher != nullptr && index == backward_) watcher->backward_begins();
    if (reuse_packed_weights && instructions_[index].packs_weights) continue;
    execute(instructions_[index], stream, link, times.empty() ? nullptr : &times[index]);
  }
}

void Plan::execute(const Instruction& instruction, Stream& stream, PlanCollectives& link,
                   KernelTime* time) const {
  const Node& node = *instruction.node;
  const auto pass_on = [&] {
    if (instruction.outputs[0] == instruction.inputs[0]) return;
    stream.copy(instruction.outputs[0], instruction.inputs[0], bytes_of(node.outputs[0]));
  };
  switch (instruction.action) {
    case Instruction::Action::kernel:
      run_kernel(*instruction.kernel,
                 {instruction.inputs, instruction.outputs, instruction.scratch}, stream, time);
      link.poll();
      break;
    case Instruction::Action::zero:
      for (const ValueId output : node.outputs) {
        if (bytes_of(output) > 0) stream.zero(address_of(output), bytes_of(output));
      }
      break;
    case Instruction::Action::store:
      pass_on();
      if (const auto count = static_cast<const Store&>(*node.operation).finished()) {
        link.gradients_ready(*count, stream);
      }
      break;
    case Instruction::Action::all_reduce:
      pass_on();
      link.all_reduce(static_cast<double*>(instruction.outputs[0]),
                      program_.types[node.outputs[0]].shape.elements(), stream);
      break;
  }
}

std::size_t Plan::bytes_of(ValueId value) const {
  return memory_.blocks[memory_.block_of[value]].bytes;
}

void* Plan::address_of_block(std::size_t index) const {
  const Block& block = memory_.blocks[index];
  return block.address != nullptr ? block.address : workspace_ + block.offset;
}

}  // namespace lockstep
