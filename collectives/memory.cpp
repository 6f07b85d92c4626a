// The engine's memory: the window, the blocks that `allocate` hands out, and the fallback to
// private memory where a host cannot share enough.
#include <array>
#include <cstdint>
#include <utility>

#include <fmt/core.h>

#include "collectives/engine.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// This is more than any host has, and little enough that no size overflows.
constexpr std::size_t largest_block = std::size_t{1} << 46U;
constexpr std::size_t page_bytes = alignof(RankArea);

/// The lowest rank for which `fine` is false, or else the number of ranks.
std::size_t first_failure(Engine& engine, bool fine) {
  std::array<int, 1> rank{fine ? engine.topology().ranks() : engine.job().rank()};
  engine.run({.kind = Kind::all_reduce, .reduction = Reduction::min}, rank);
  return static_cast<std::size_t>(rank[0]);
}

std::string too_small(Engine& engine, std::size_t rank, std::size_t room, std::size_t needed) {
  std::array<std::size_t, 2> bytes{room, needed};
  engine.run({.root = static_cast<std::int32_t>(rank), .kind = Kind::broadcast}, bytes);
  return fmt::format(
      "shared memory on {} is too small ({} free, {} needed), so the ring is used, which is slower "
      "and gives the same result. Enlarge /dev/shm, such as with docker's --shm-size",
      engine.job().hosts()[rank], format_bytes(bytes[0]), format_bytes(bytes[1]));
}

/// A block of shared memory, or the reason that there is none, which is the same on all ranks.
struct Sharing {
  /// The block is empty on a host with one rank.
  Block block;
  std::string fallback_reason;
};

/// Gives each rank `bytes` that the others of its host can reach, on all hosts or on none. It is a
/// collective. The parts follow each other by local rank, each on pages of its own.
Sharing share_within_hosts(Engine& engine, std::size_t bytes) {
  const Topology& topology = engine.topology();
  const int rank = engine.job().rank();
  const auto ranks = static_cast<std::size_t>(topology.ranks());
  const auto local_ranks = static_cast<std::size_t>(topology.ranks_on(topology.host_of(rank)));
  const bool alone = local_ranks == 1;
  const std::size_t stride = (bytes + page_bytes - 1) / page_bytes * page_bytes;
  const std::size_t needed = local_ranks * stride;
  SharedMemory& memory = engine.job().shared_memory();

  // To touch a page that is not there is a bus error, so every step is checked and agreed on.
  const std::size_t room = alone ? needed : memory.room();
  if (const std::size_t culprit = first_failure(engine, needed <= room); culprit < ranks) {
    return {.fallback_reason = too_small(engine, culprit, room, needed)};
  }

  Block block;
  if (!alone) block.memory = memory.map(needed, engine.options().timeout);
  if (const std::size_t culprit = first_failure(engine, alone || block.memory.bytes() > 0);
      culprit < ranks) {
    return {.fallback_reason =
                fmt::format("the ranks on {} cannot share memory, so the ring is used, which "
                            "is slower and gives the same result",
                            engine.job().hosts()[culprit])};
  }

  // Each rank commits its own part, which puts it in the memory nearest to that rank.
  const auto local_rank = static_cast<std::size_t>(topology.local_rank_of(rank));
  if (!alone) block.own = {block.memory.data() + local_rank * stride, bytes};
  if (const std::size_t culprit = first_failure(engine, alone || memory.commit(block.own));
      culprit < ranks) {
    return {.fallback_reason = too_small(engine, culprit, alone ? 0 : memory.room(), needed)};
  }
  return {std::move(block)};
}

}  // namespace

void Engine::open_window() {
  if (!topology().has_shared_host()) return;
  Sharing sharing = share_within_hosts(*this, sizeof(RankArea));
  fallback_reason_ = std::move(sharing.fallback_reason);
  if (sharing.block.memory.bytes() > 0) {
    const int rank = job_->rank();
    context_.window.emplace(std::move(sharing.block.memory), topology().local_rank_of(rank),
                            topology().ranks_on(topology().host_of(rank)));
  }
  may_share_ = fallback_reason_.empty();
}

bool Engine::wants_window() const {
  return options_.collective != Collective::ring && options_.collective != Collective::mpi;
}

Buffer Engine::allocate(std::size_t bytes) {
  if (bytes > largest_block) fail("cannot allocate {}.", format_bytes(bytes));
  if (!may_share_ || !wants_window() || bytes == 0) return share(Buffer::host(bytes));

  run({.kind = Kind::allocate}, {nullptr, static_cast<std::int64_t>(bytes), DType::u8});
  Sharing sharing = share_within_hosts(*this, bytes);
  fallback_reason_ = std::move(sharing.fallback_reason);
  if (sharing.block.memory.bytes() == 0) return share(Buffer::host(bytes));
  sharing.block.number = last_number_;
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

std::vector<std::string> Engine::take_notices() {
  if (fallback_reason_.empty() || !wants_window() || std::exchange(fallback_reported_, true))
    return {};
  return {fallback_reason_};
}

std::string Engine::ring_description() const {
  return fmt::format("ring over {}", job_->transport().name());
}

std::string Engine::description() const {
  if (options_.collective == Collective::mpi && job_->make_native_all_reduce()) {
    return fmt::format("{}'s own all-reduce", job_->transport().name());
  }
  if (!wants_window() || !topology().has_shared_host()) return ring_description();
  const std::string within = fallback_reason_.empty() ? "shared memory" : ring_description();
  return one_host() ? within
                    : fmt::format("{} within hosts, {} between them", within, ring_description());
}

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
