#include "collectives/blocks.hpp"

#include <utility>

namespace lockstep::collectives {

bool Block::holds(const void* data, std::size_t bytes) const {
  // An address below the block wraps round to a large offset.
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(own.data());
  return offset < own.size() && bytes <= own.size() - offset;
}

Buffer Blocks::add(Block block) {
  auto kept = std::make_shared<Block>(std::move(block));
  std::erase_if(blocks_, [](const auto& old) { return old.expired(); });
  blocks_.push_back(kept);
  return {kept->own.data(), kept->own.size(), [kept](std::byte*) mutable { kept.reset(); }};
}

std::shared_ptr<Block> Blocks::find(const void* data, std::size_t bytes) const {
  for (const auto& candidate : blocks_) {
    if (auto block = candidate.lock(); block && block->holds(data, bytes)) return block;
  }
  return nullptr;
}

}  // namespace lockstep::collectives
