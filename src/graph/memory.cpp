// The memory planner, which finds the lifetime of each value and packs the values into one
// workspace.
#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include <lockstep/core/buffer.hpp>

#include "graph/builtin.hpp"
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

std::size_t aligned_down(std::size_t bytes) {
  return bytes - bytes % Buffer::alignment;
}

std::size_t aligned_up(std::size_t bytes) {
  return aligned_down(bytes + Buffer::alignment - 1);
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

  /// Takes the lowest gap that is free for the block's whole life, and returns its offset.
  std::size_t place(const Block& block) {
    visit(block.first, block.last);
    const std::size_t offset = lowest_gap(aligned_up(block.bytes));
    mark(offset, offset + aligned_up(block.bytes));
    return offset;
  }

  /// Takes these bytes from that node to the end.
  void take_from(std::size_t first, std::size_t begin, std::size_t end) {
    visit(first, times_ - 1);
    mark(begin, end);
  }

 private:
  struct Span {
    TakenBytes throughout;
    TakenBytes at_some_time;
  };

  /// Lists the largest spans that a lifetime covers, and those above them.
  void visit(std::size_t first, std::size_t last) {
    visited_.clear();
    visit(first, last, 1, 0, times_);
  }

  void visit(std::size_t first, std::size_t last, std::size_t index, std::size_t begin,
             std::size_t end) {
    if (end <= first || last < begin) return;
    const bool is_covered = first <= begin && end - 1 <= last;
    visited_.emplace_back(&spans_[index], is_covered);
    if (is_covered) return;
    visit(first, last, 2 * index, begin, (begin + end) / 2);
    visit(first, last, 2 * index + 1, (begin + end) / 2, end);
  }

  void mark(std::size_t begin, std::size_t end) {
    for (const auto& [span, is_covered] : visited_) {
      span->at_some_time.add(begin, end);
      if (is_covered) span->throughout.add(begin, end);
    }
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

/// Blocks that may be lent and that lie side by side, in the order of their addresses. The padding
/// between two gradients must stay zero, so it ends a run.
using Run = std::vector<Block>;

std::vector<Run> find_runs(std::span<const Block> blocks) {
  // A shorter run would save little, and every later search for a gap would have to pass it.
  constexpr std::ptrdiff_t least_bytes = 64 << 10;
  const auto begin_of = [](const Block& block) { return static_cast<std::byte*>(block.address); };
  const auto end_of = [&](const Block& block) { return begin_of(block) + block.bytes; };

  std::vector<Block> lenders;
  std::ranges::copy_if(blocks, std::back_inserter(lenders), &Block::may_be_lent);
  std::ranges::sort(lenders, {}, &Block::address);
  std::vector<Run> runs;
  for (const Block& block : lenders) {
    if (runs.empty() || end_of(runs.back().back()) != block.address) runs.emplace_back();
    runs.back().push_back(block);
  }
  std::erase_if(runs, [&](const Run& run) {
    return end_of(run.back()) - begin_of(run.front()) < least_bytes;
  });
  return runs;
}

/// Packs the blocks, the largest first, into a space that begins with the runs and goes on with the
/// workspace. Returns the size of the workspace.
std::size_t pack(std::span<Block> blocks, std::span<const Run> runs) {
  std::vector<Block*> by_size;
  std::size_t times = 0;
  for (Block& block : blocks) {
    if (block.address == nullptr && block.bytes > 0 && !block.is_kept) by_size.push_back(&block);
    times = std::max(times, block.last + 1);
  }
  std::ranges::stable_sort(by_size, std::greater(), &Block::bytes);

  Occupancy occupancy(times);
  std::map<std::size_t, std::byte*> run_at;
  std::size_t workspace = 0;
  for (const Run& run : runs) {
    // The run is as far from an aligned place in the space as it is in memory.
    const std::size_t begin =
        workspace + reinterpret_cast<std::uintptr_t>(run.front().address) % Buffer::alignment;
    run_at[begin] = static_cast<std::byte*>(run.front().address);
    if (begin > workspace) occupancy.take_from(0, workspace, aligned_up(begin));
    std::size_t end = begin;
    for (const Block& lender : run) {
      occupancy.take_from(lender.first, aligned_down(end), aligned_up(end + lender.bytes));
      end += lender.bytes;
    }
    workspace = aligned_up(end + 1);
    occupancy.take_from(0, aligned_down(end), workspace);
  }

  std::size_t total = 0;
  for (Block* block : by_size) {
    const std::size_t offset = occupancy.place(*block);
    if (offset < workspace) {
      const auto [begin, address] = *std::prev(run_at.upper_bound(offset));
      block->address = address + (offset - begin);
    } else {
      block->offset = offset - workspace;
      total = std::max(total, block->offset + aligned_up(block->bytes));
    }
  }
  return total;
}

// The activations of the last layers are gone before the first layers' gradients are written, so
// they can lie there. Gradients are often in shared memory, which has no huge pages, so a plan
// borrows only if that shrinks its workspace by a tenth.
std::size_t place_temporaries(std::span<Block> blocks) {
  std::vector<Block> borrowing(blocks.begin(), blocks.end());
  const std::vector<Run> runs = find_runs(blocks);
  const std::size_t plain = pack(blocks, {});
  const std::size_t smaller = runs.empty() ? plain : pack(borrowing, runs);
  if (smaller >= plain - plain / 10) return plain;
  std::ranges::copy(borrowing, blocks.begin());
  return smaller;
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
    if (spec_of<kernels::PackWeights>(*program.nodes[index].operation))
      found.blocks.back().is_kept = true;
  }
  for (const NamedValue& gradient : program.gradients) {
    found.blocks[found.block_of[gradient.value]].may_be_lent = fixed.contains(gradient.value);
  }
  return found;
}

std::size_t place_blocks(std::span<Block> blocks) {
  const std::size_t temporaries = place_temporaries(blocks);
  std::size_t kept = 0;
  for (Block& block : blocks) {
    if (block.is_kept) block.offset = std::exchange(kept, kept + aligned_up(block.bytes));
  }
  for (Block& block : blocks) {
    if (!block.is_kept && block.address == nullptr) block.offset += kept;
  }
  return kept + temporaries;
}

}  // namespace lockstep
