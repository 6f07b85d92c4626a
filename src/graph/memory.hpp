// Where a plan's values lie. Values that share memory form a block: a view with its source, and an
// output with the input that it overwrites. Blocks whose lives do not overlap share the workspace.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "graph/program.hpp"

namespace lockstep {

/// The values that lie outside the workspace, such as variables and gradients, and where.
using FixedAddresses = std::map<ValueId, void*>;

struct Block {
  std::size_t bytes = 0;
  /// The nodes that first and last use it.
  std::size_t first = 0;
  std::size_t last = 0;
  /// Its address, if it is pinned.
  void* pin = nullptr;
  /// Else its place in the workspace.
  std::size_t offset = 0;
};

struct Blocks {
  std::vector<Block> blocks;
  /// By value, an index into `blocks`.
  std::vector<std::size_t> block_of;
};

/// Groups the values of a batch of `batch` examples into blocks.
Blocks find_blocks(const Program& program, std::int64_t batch, const FixedAddresses& pins);

/// Gives each block without a pin an offset, and returns the size of the workspace.
std::size_t place_blocks(std::span<Block> blocks);

}  // namespace lockstep
