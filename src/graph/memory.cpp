// The memory planner, which finds the lifetime of each value and packs the values into one
// workspace.
#include <algorithm>
#include <iterator>
#include <map>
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

/// Ranges of bytes. Those that touch are merged.
class TakenBytes {
 public:
  void add(std::size_t begin, std::size_t end) {
    auto range = ends_.upper_bound(begin);
    if (range != ends_.begin() && std::prev(range)->second >= begin) {
      --range;
    } else {
      range = ends_.emplace_hint(range, begin, end);
    }
    for (auto next = std::next(range); next != ends_.end() && next->first <= end;) {
      end = std::max(end, next->second);
      next = ends_.erase(next);
    }
    range->second = std::max(range->second, end);
  }

  bool empty() const { return ends_.empty(); }

  /// `offset` if that many bytes are free there, and else the end of the last range in their way.
  std::size_t past_conflicts(std::size_t offset, std::size_t bytes) const {
    const auto after = ends_.lower_bound(offset + bytes);
    return after == ends_.begin() ? offset : std::max(offset, std::prev(after)->second);
  }

 private:
  /// The end of each range, by its beginning.
  std::map<std::size_t, std::size_t> ends_;
};

/// The bytes that are taken at each time, as a segment tree over the program's nodes. A block is
/// then not compared with every other one, of which a long recurrence has too many.
class Occupancy {
 public:
  explicit Occupancy(std::size_t times) : times_(times), spans_(4 * times) {}

  /// Puts the block into the lowest gap that is free for its whole life, and returns its end.
  std::size_t place(Block& block) {
    visited_.clear();
    visit(block, 1, 0, times_);
    const auto bytes = static_cast<std::size_t>(
        round_up(static_cast<std::int64_t>(block.bytes), Buffer::alignment));
    block.offset = lowest_gap(bytes);
    for (const auto& [span, is_covered] : visited_) {
      span->at_some_time.add(block.offset, block.offset + bytes);
      if (is_covered) span->throughout.add(block.offset, block.offset + bytes);
    }
    return block.offset + bytes;
  }

 private:
  struct Span {
    TakenBytes throughout;
    TakenBytes at_some_time;
  };

  /// Lists the largest spans that the block's life covers, and those above them.
  void visit(const Block& block, std::size_t index, std::size_t begin, std::size_t end) {
    if (end <= block.first || block.last < begin) return;
    const bool is_covered = block.first <= begin && end - 1 <= block.last;
    visited_.emplace_back(&spans_[index], is_covered);
    if (is_covered) return;
    visit(block, 2 * index, begin, (begin + end) / 2);
    visit(block, 2 * index + 1, (begin + end) / 2, end);
  }

  std::size_t lowest_gap(std::size_t bytes) const {
    std::size_t offset = 0;
    for (bool moved = true; moved;) {
      const std::size_t before = offset;
      for (const auto& [span, is_covered] : visited_) {
        const TakenBytes& taken = is_covered ? span->at_some_time : span->throughout;
        if (!taken.empty()) offset = taken.past_conflicts(offset, bytes);
      }
      moved = offset != before;
    }
    return offset;
  }

  std::size_t times_;
  std::vector<Span> spans_;
  std::vector<std::pair<Span*, bool>> visited_;
};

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

// The largest come first.
std::size_t place_blocks(std::span<Block> blocks) {
  std::vector<Block*> by_size;
  std::size_t times = 0;
  for (Block& block : blocks) {
    if (block.address == nullptr && block.bytes > 0) by_size.push_back(&block);
    times = std::max(times, block.last + 1);
  }
  std::ranges::stable_sort(by_size, std::greater(), &Block::bytes);

  Occupancy occupancy(times);
  std::size_t total = 0;
  for (Block* block : by_size) total = std::max(total, occupancy.place(*block));
  return total;
}

}  // namespace lockstep
