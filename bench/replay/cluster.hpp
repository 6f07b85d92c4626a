// Simulated ranks that follow a plan. Each collective is chosen, scheduled and run by the code in
// collectives/, over a transport whose messages cross the simulated network.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "collectives/call.hpp"

namespace lockstep::replay {

/// One line of the plan that every rank follows.
struct Action {
  enum class Kind : std::uint8_t {
    /// Runs a kernel, and then polls.
    compute,
    start,
    wait,
    /// Notes the time.
    mark
  };

  Kind kind = Kind::mark;
  double seconds = 0;
  /// The collective to start or to wait for. Their sequence numbers count from 1.
  collectives::Call call;
};

/// Times are in seconds, and rates in bytes a second.
struct Cluster {
  int ranks = 1;
  int ranks_per_host = 1;
  int spines = 1;
  double link_rate = 1;
  /// From the start of a small send to the end of its receipt.
  double latency = 0;
  /// What a message and its bytes cost the cores at both ends together.
  double message_cost = 0;
  double core_rate = 1;
  /// Whether a core of its own advances a rank's collectives.
  bool spare_core = false;
};

struct Outcome {
  /// When the last rank passed each mark.
  std::vector<double> marks;
  std::int64_t messages = 0;
};

Outcome simulate(const Cluster& cluster, std::span<const Action> plan);

}  // namespace lockstep::replay
