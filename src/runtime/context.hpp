// Everything that one rank of a job runs with. A `Strategy` is its public face.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/train/strategy.hpp>

#include "collectives/device_collectives.hpp"
#include "device/device.hpp"
#include "runtime/console.hpp"
#include "runtime/cores.hpp"
#include "runtime/timeline.hpp"

namespace lockstep {

using Context = Strategy::Context;

struct Strategy::Context {
  /// Connects the ranks' devices. All ranks construct it together, and `ranks` must outlive it.
  Context(Communicator& ranks, std::span<const Placement> placements,
          std::unique_ptr<Device> opened, int compute_threads, std::FILE* log);

  int rank() const { return communicator.rank(); }
  int ranks() const { return communicator.size(); }
  /// Prints a line once for the job: rank 0 does, and the other ranks do nothing.
  void print(std::string_view line) { console.print(line); }
  /// Whether the host can tell a rank's own work from its wait for the others.
  bool can_time_ranks() const { return ranks() == 1 || !collectives->capturable(); }

  Communicator& communicator;
  const int threads;
  const std::unique_ptr<Device> device;
  /// The collectives on device memory. The communicator's own are on host memory.
  std::unique_ptr<DeviceCollectives> collectives;
  Console console;
  Timeline timeline;

  /// How many ranks use this device, this one included.
  int ranks_on_device = 1;
  // The rest is the same on all ranks.
  /// Whether all ranks run one build on one kind of device, and so round alike.
  bool same_arithmetic = true;
  /// How many ranks have a device that runs behind its host, as a GPU does.
  int asynchronous_ranks = 0;
  bool would_gain_from_bf16 = false;
  std::vector<RankInfo> roster;
  std::string description;
};

}  // namespace lockstep
