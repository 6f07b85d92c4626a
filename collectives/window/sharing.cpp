#include "collectives/window/sharing.hpp"

#include <array>
#include <utility>

#include <fmt/core.h>

#include "collectives/engine.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

constexpr std::size_t page_bytes = alignof(Desk);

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

}  // namespace

Sharing share_within_hosts(Engine& engine, std::size_t bytes) {
  const Topology& topology = engine.topology();
  const int rank = engine.job().rank();
  const auto ranks = static_cast<std::size_t>(topology.ranks());
  const auto places = static_cast<std::size_t>(topology.ranks_on(topology.host_of(rank)));
  const bool alone = places == 1;
  const std::size_t stride = (bytes + page_bytes - 1) / page_bytes * page_bytes;
  const std::size_t needed = places * stride;
  SharedMemory& memory = engine.job().shared_memory();

  // To touch a page that is not there is a bus error, so every step is checked and agreed on.
  const std::size_t room = alone ? needed : memory.room();
  if (const std::size_t culprit = first_failure(engine, needed <= room); culprit < ranks) {
    return {.obstacle = too_small(engine, culprit, room, needed)};
  }

  Block block;
  if (!alone) block.memory = memory.map(needed, engine.options().timeout);
  if (const std::size_t culprit = first_failure(engine, alone || block.memory.bytes() > 0);
      culprit < ranks) {
    return {.obstacle =
                fmt::format("the ranks on {} cannot share memory, so the ring is used, which "
                            "is slower and gives the same result",
                            engine.job().hosts()[culprit])};
  }

  // Each rank commits its own part, which puts it in the memory nearest to that rank.
  const auto place = static_cast<std::size_t>(topology.place_of(rank));
  if (!alone) block.own = {block.memory.data() + place * stride, bytes};
  if (const std::size_t culprit = first_failure(engine, alone || memory.commit(block.own));
      culprit < ranks) {
    return {.obstacle = too_small(engine, culprit, alone ? 0 : memory.room(), needed)};
  }
  return {std::move(block)};
}

}  // namespace lockstep::collectives
