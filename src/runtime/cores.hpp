// Which cores the ranks may use: how many threads that gives each, and whether many lie idle.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep {

/// Where one rank may run.
struct Placement {
  std::string host;
  /// The cores of its affinity mask. The hardware threads of a core count as one.
  std::vector<int> cores;
  /// How many cores of the host the job has been given, bound to a rank or not.
  int granted = 0;
  /// The hardware threads of one core, each of which SLURM calls a CPU.
  int cpus_a_core = 1;
  /// The processes that mpirun started on the host, or 0. A host program may keep some to itself.
  int launched = 0;
  /// The CPUs that SLURM has given each task, and the job on this host; 0 where it does not say.
  int slurm_task_cpus = 0;
  int slurm_host_cpus = 0;
};

/// How many cores' worth of time this process's control groups allow, as a container's or a systemd
/// unit's do. Its affinity mask still shows the whole host.
double cpu_quota(const std::filesystem::path& membership = "/proc/self/cgroup",
                 const std::filesystem::path& mount = "/sys/fs/cgroup");

/// Every rank's placement. All ranks call it together.
std::vector<Placement> gather_placements(Communicator& communicator);

/// A rank's fair share of its cores: a core that `n` ranks may use counts 1 / n. At least 1.
int fair_threads(std::span<const Placement> placements, std::size_t rank);

/// This process's fair share, within its CPU quota and what SLURM has given it.
int choose_threads(std::span<const Placement> placements, std::size_t rank);

/// If binding leaves half or more of some host's cores idle, names the launcher's flag that mends
/// it.
std::optional<std::string> binding_warning(std::span<const Placement> placements);

}  // namespace lockstep
