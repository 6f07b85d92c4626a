#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <lockstep/core/buffer.hpp>

namespace lockstep::collectives {

/// Memory that a communicator has handed out.
struct Block {
  /// In shared memory, the parts of all ranks of the host.
  Buffer memory;
  /// This rank's part.
  std::span<std::byte> own;
  /// The same on all ranks, and 0 unless the memory is shared.
  std::uint64_t number = 0;

  bool holds(const void* data, std::size_t bytes) const;
};

/// Remembers the blocks, so that a collective can keep one alive after its owner has freed it.
class Blocks {
 public:
  /// The block's own part.
  Buffer add(Block block);
  /// The block that holds all of these bytes, if any does.
  std::shared_ptr<Block> find(const void* data, std::size_t bytes) const;

 private:
  std::vector<std::weak_ptr<Block>> blocks_;
};

}  // namespace lockstep::collectives
