// The engine's memory: the window, the blocks that it hands out, and what users are told of them.
#include <utility>

#include <fmt/core.h>

#include "collectives/engine.hpp"
#include "collectives/window/sharing.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// More than any host has, and little enough that no size overflows.
constexpr std::size_t largest_block = std::size_t{1} << 46U;

}  // namespace

void Engine::open_window() {
  if (!topology().has_neighbours()) return;
  Sharing sharing = share_within_hosts(*this, sizeof(Desk));
  obstacle_ = std::move(sharing.obstacle);
  if (sharing.block.memory.bytes() > 0) {
    const int rank = job_->rank();
    venue_.window.emplace(std::move(sharing.block.memory), topology().place_of(rank),
                          topology().ranks_on(topology().host_of(rank)));
  }
  may_share_ = obstacle_.empty();
  // Messages count the user's collectives alone.
  numbered_ = 0;
  status_ = {};
  job_->board().post(status_);
}

bool Engine::wants_window() const {
  return options_.collective != Collective::ring && options_.collective != Collective::mpi;
}

Buffer Engine::allocate(std::size_t bytes) {
  if (bytes > largest_block) fail("cannot allocate {}.", format_bytes(bytes));
  if (!may_share_ || !wants_window() || bytes == 0) return share(Buffer::host(bytes));

  run({.kind = Kind::allocate}, {nullptr, static_cast<std::int64_t>(bytes), DType::u8});
  Sharing sharing = share_within_hosts(*this, bytes);
  obstacle_ = std::move(sharing.obstacle);
  if (sharing.block.memory.bytes() == 0) return share(Buffer::host(bytes));
  sharing.block.number = numbered_;
  return blocks_.add(std::move(sharing.block));
}

Buffer Engine::share(Buffer memory) {
  const std::span own(memory.data(), memory.bytes());
  return blocks_.add({std::move(memory), own});
}

std::shared_ptr<Buffer> Engine::block_at(const void* data) const {
  const std::shared_ptr<Block> block = blocks_.find(data, 1);
  return block ? std::shared_ptr<Buffer>(block, &block->memory) : nullptr;
}

bool Engine::in_window(const void* data) const {
  const std::shared_ptr<Block> block = blocks_.find(data, 1);
  return block && block->number != 0;
}

std::vector<std::string> Engine::take_notices() {
  if (obstacle_.empty() || !wants_window() || std::exchange(obstacle_told_, true)) return {};
  return {obstacle_};
}

std::string Engine::ring_description() const {
  return fmt::format("ring over {}", job_->transport().name());
}

std::string Engine::description() const {
  if (options_.collective == Collective::mpi && job_->make_library_sum()) {
    return fmt::format("{}'s own all-reduce", job_->transport().name());
  }
  if (!wants_window() || !topology().has_neighbours()) return ring_description();
  const std::string within = obstacle_.empty() ? "shared memory" : ring_description();
  return one_host() ? within
                    : fmt::format("{} within hosts, {} between them", within, ring_description());
}

}  // namespace lockstep::collectives
