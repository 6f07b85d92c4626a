#pragma once

#include <cstddef>
#include <string>

#include "collectives/blocks.hpp"

namespace lockstep::collectives {

class Engine;

/// Shared memory, or why there is none. All ranks have the same `obstacle`.
struct Sharing {
  /// Empty on a host with one rank.
  Block block;
  std::string obstacle;
};

/// Gives each rank `bytes` that the others of its host reach, on all hosts or on none. It is a
/// collective. Parts follow each other by place, each on pages of its own.
Sharing share_within_hosts(Engine& engine, std::size_t bytes);

}  // namespace lockstep::collectives
