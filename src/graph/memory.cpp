// The memory planner, which finds the lifetime of each value and packs the values into one
// workspace.
#include <algorithm>
#include <optional>
#include <utility>

#include <lockstep/core/buffer.hpp>

#include "graph/plan.hpp"

namespace lockstep {
namespace {

/// The last node that reads each value, itself or through a view.
std::vector<std::size_t> find_last_reads(const Program& program) {
  std::vector<std::size_t> last(program.types.size());
  for (const NamedValue& output : program.outputs) last[output.value] = program.nodes.size();
  for (std::size_t index = program.nodes.size(); index-- > 0;) {
    const Node& node = program.nodes[index];
    const std::size_t until = node.operation->traits().view ? last[node.outputs[0]] : index;
    for (const ValueId input : node.inputs) last[input] = std::max(last[input], until);
  }
  return last;
}

/// The block that the node's first output can take over, if any.
std::optional<std::size_t> block_to_reuse(const Program& program, std::size_t index,
                                          const Blocks& found) {
  const Node& node = program.nodes[index];
  const Traits traits = node.operation->traits();
  if (traits.view) return found.block_of[node.inputs[0]];

  for (const std::size_t candidate : traits.overwrites) {
    const std::size_t block = found.block_of[node.inputs[candidate]];
    const auto in_block = [&](ValueId input) { return found.block_of[input] == block; };
    // In linear(x) + x, the GEMM still reads x while the sum would overwrite it.
    const bool read_otherwise =
        std::ranges::count_if(node.inputs, in_block) !=
        std::ranges::count_if(traits.overwrites, [&](auto i) { return in_block(node.inputs[i]); });
    if (found.blocks[block].address == nullptr && found.blocks[block].last == index &&
        !read_otherwise &&
        program.types[node.inputs[candidate]] == program.types[node.outputs[0]]) {
      return block;
    }
  }
  return std::nullopt;
}

}  // namespace

Blocks find_blocks(const Program& program, std::int64_t batch, const FixedAddresses& fixed) {
  const std::vector<std::size_t> last_read = find_last_reads(program);
  Blocks found{.block_of = std::vector<std::size_t>(program.types.size())};

  const auto add = [&](ValueId value, std::size_t born, std::optional<std::size_t> reused) {
    if (!reused) found.blocks.push_back({program.types[value].in_batch(batch).bytes(), born, born});
    found.block_of[value] = reused.value_or(found.blocks.size() - 1);
    Block& block = found.blocks[found.block_of[value]];
    block.last = std::max(block.last, last_read[value]);
    if (const auto given = fixed.find(value); given != fixed.end()) block.address = given->second;
  };

  for (const ValueId value : {program.example_ids, program.step_settings}) {
    add(value, 0, std::nullopt);
  }
  for (const LossTerm& loss : program.losses) add(loss.seed, 0, std::nullopt);
  for (const Input& input : program.inputs) add(input.value, 0, std::nullopt);
  for (const Variable& variable : program.variables) add(variable.value, 0, std::nullopt);
  for (std::size_t index = 0; index < program.nodes.size(); ++index) {
    std::optional<std::size_t> reused = block_to_reuse(program, index, found);
    for (const ValueId output : program.nodes[index].outputs) {
      add(output, index, std::exchange(reused, std::nullopt));
    }
  }
  return found;
}

// Largest first, each into the lowest gap that is free for its whole life.
std::size_t place_blocks(std::span<Block> blocks) {
  std::vector<Block*> by_size;
  for (Block& block : blocks) {
    if (block.address == nullptr && block.bytes > 0) by_size.push_back(&block);
  }
  std::ranges::stable_sort(by_size, std::greater(), &Block::bytes);

  const auto end_of = [](const Block& block) -> std::size_t {
    return round_up(static_cast<std::int64_t>(block.offset + block.bytes), Buffer::alignment);
  };
  std::vector<const Block*> by_offset;
  std::size_t total = 0;
  for (Block* block : by_size) {
    block->offset = 0;
    for (const Block* other : by_offset) {
      if (other->last < block->first || block->last < other->first) continue;
      if (end_of(*block) <= other->offset) break;
      block->offset = std::max(block->offset, end_of(*other));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, block->offset, {}, &Block::offset), block);
    total = std::max(total, end_of(*block));
  }
  return total;
}

}  // namespace lockstep
