#include "runtime/cores.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <map>
#include <memory>
#include <set>

#include <hwloc.h>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/system.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// The processors that this process's cpuset allows. Reading them takes a while, so it is done
/// once.
hwloc_topology_t host_topology() {
  static const auto topology = [] {
    hwloc_topology_t loaded = nullptr;
    if (hwloc_topology_init(&loaded) != 0) fail("cannot start hwloc: {}", describe_errno());
    std::shared_ptr<hwloc_topology> owned(loaded, hwloc_topology_destroy);
    if (hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
        hwloc_topology_load(loaded) != 0) {
      fail("cannot read this host's processors: {}", describe_errno());
    }
    return owned;
  }();
  return topology.get();
}

constexpr double unlimited = std::numeric_limits<int>::max();

/// The count in one of a launcher's variables, or 0.
int count_in(const char* variable) {
  return static_cast<int>(std::max<std::int64_t>(number_in_environment(variable).value_or(0), 0));
}

/// The quota of one control group, of version 2 or 1. Without a limit they hold "max" and -1.
double quota_of_group(const fs::path& group) {
  double quota = 0;
  double period = 0;
  const bool is_set = (std::ifstream(group / "cpu.max") >> quota >> period) ||
                      ((std::ifstream(group / "cpu.cfs_quota_us") >> quota) &&
                       (std::ifstream(group / "cpu.cfs_period_us") >> period));
  return is_set && quota > 0 && period > 0 ? quota / period : unlimited;
}

/// How many cores SLURM has given a rank. It need not bind the rank to them.
double slurm_share(const Placement& own, std::ptrdiff_t ranks_on_host) {
  const double of_task = own.slurm_task_cpus;
  const double of_host = own.slurm_host_cpus / static_cast<double>(ranks_on_host);
  // mpirun may start fewer ranks than SLURM has tasks, each with the CPUs of several.
  const double share = own.launched > 0 || of_task == 0 ? std::max(of_task, of_host) : of_task;
  return share > 0 ? share : unlimited;
}

Placement own_placement() {
  hwloc_topology_t topology = host_topology();
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> binding(hwloc_bitmap_alloc(),
                                                                              hwloc_bitmap_free);
  if (!binding || hwloc_get_cpubind(topology, binding.get(), HWLOC_CPUBIND_THREAD) != 0) {
    fail("cannot read the affinity mask: {}", describe_errno());
  }
  Placement own{.launched = count_in("OMPI_COMM_WORLD_LOCAL_SIZE"),
                .slurm_task_cpus = count_in("SLURM_CPUS_PER_TASK"),
                .slurm_host_cpus = count_in("SLURM_CPUS_ON_NODE")};
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  const unsigned cores = hwloc_get_nbobjs_by_depth(topology, depth);
  for (unsigned index = 0; index < cores; ++index) {
    const hwloc_obj* const core = hwloc_get_obj_by_depth(topology, depth, index);
    if (index == 0) own.cpus_a_core = hwloc_bitmap_weight(core->cpuset);
    if (hwloc_bitmap_intersects(core->cpuset, binding.get()) != 0) {
      own.cores.push_back(hwloc_bitmap_first(core->complete_cpuset));
    }
  }
  std::ranges::sort(own.cores);
  double granted = std::min<double>(cores, cpu_quota());
  // SLURM need not confine a job to its share of the host.
  if (own.slurm_host_cpus > 0) {
    granted = std::min(granted, static_cast<double>(own.slurm_host_cpus) / own.cpus_a_core);
  }
  own.granted = std::max(static_cast<int>(granted), 1);
  return own;
}

}  // namespace

double cpu_quota(const fs::path& membership, const fs::path& mount) {
  double least = quota_of_group(mount);
  std::ifstream lines(membership);
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    // Version 1 has a folder for each set of controllers. Version 2 names none.
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // Each ancestor's quota holds too. A container sees its own group as the root.
    fs::path group = mount / controllers;
    least = std::min(least, quota_of_group(group));
    for (const fs::path& name : fs::path(path).relative_path()) {
      least = std::min(least, quota_of_group(group /= name));
    }
  }
  return least;
}

std::vector<Placement> gather_placements(Communicator& communicator) {
  constexpr std::array counts{&Placement::granted, &Placement::cpus_a_core, &Placement::launched,
                              &Placement::slurm_task_cpus, &Placement::slurm_host_cpus};
  const Placement own = own_placement();
  Packer packer;
  packer.put(own.cores);
  for (const auto count : counts) packer.put(own.*count);

  std::vector<Placement> placements;
  for (const std::string& bytes : communicator.all_gather_text(packer.take())) {
    Unpacker theirs(bytes);
    Placement placement{communicator.hosts()[placements.size()], theirs.vector<int>()};
    for (const auto count : counts) placement.*count = theirs.get<int>();
    placements.push_back(std::move(placement));
  }
  return placements;
}

int fair_threads(std::span<const Placement> placements, std::size_t rank) {
  std::map<int, int> users;
  for (const Placement& other : placements) {
    if (other.host != placements[rank].host) continue;
    for (const int core : other.cores) ++users[core];
  }
  double share = 1e-9;  // Six thirds must not round down to 1.
  for (const int core : placements[rank].cores) share += 1.0 / users[core];
  return std::max(1, static_cast<int>(share));
}

int choose_threads(std::span<const Placement> placements, std::size_t rank) {
  const Placement& own = placements[rank];
  const auto neighbours = std::ranges::count(placements, own.host, &Placement::host);
  // The masks of processes outside the communicator are unknown, so all get the same.
  const double allowed = own.launched > neighbours ? static_cast<double>(own.granted) / own.launched
                                                   : cpu_quota() / static_cast<double>(neighbours);
  return std::clamp(static_cast<int>(std::min(allowed, slurm_share(own, neighbours))), 1,
                    fair_threads(placements, rank));
}

std::optional<std::string> binding_warning(std::span<const Placement> placements) {
  struct Host {
    std::set<int> used;
    int granted = 0;
    int ranks = 0;
  };
  std::map<std::string_view, Host> hosts;
  for (const Placement& placement : placements) {
    Host& host = hosts[placement.host];
    host.used.insert(placement.cores.begin(), placement.cores.end());
    host.granted = std::max(host.granted, placement.granted);
    ++host.ranks;
  }
  // One flag serves all hosts.
  int each = std::numeric_limits<int>::max();
  for (const auto& [name, host] : hosts) each = std::min(each, host.granted / host.ranks);

  for (const Placement& placement : placements) {
    const Host& host = hosts[placement.host];
    if (2 * std::ssize(host.used) > host.granted || placement.launched > host.ranks) continue;
    const std::string flags = each > 1
                                  ? fmt::format(
                                        "mpirun --map-by slot:PE={} (or --bind-to none), or srun "
                                        "--cpus-per-task={}",
                                        each, each * placement.cpus_a_core)
                                  : "mpirun --bind-to none, or srun --cpu-bind=none";
    return fmt::format("warning: the ranks on {} are bound to {} of its {} cores. For all, use {}",
                       placement.host, host.used.size(), host.granted, flags);
  }
  return std::nullopt;
}

}  // namespace lockstep
