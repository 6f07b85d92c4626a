#include "train/cores.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <future>
#include <iterator>
#include <limits>
#include <map>
#include <set>
#include <sstream>

#include <sched.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// One cpu_set_t ends at 1,024 processors, and the system refuses a mask that is too small.
using Mask = std::array<cpu_set_t, 16>;

/// The cores that this thread may run on, each named by its first hardware thread, with how many of
/// its hardware threads are allowed.
std::map<int, int> own_cores() {
  Mask mask{};
  if (sched_getaffinity(0, sizeof(Mask), mask.data()) != 0) {
    fail("cannot read the affinity mask: {}", describe_errno());
  }
  std::map<int, int> cores;
  for (int cpu = 0; cpu < static_cast<int>(8 * sizeof(Mask)); ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof(Mask), mask.data())) continue;
    std::ifstream siblings(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    int first = 0;
    ++cores[siblings >> first ? first : cpu];
  }
  return cores;
}

/// The same without the launcher's binding. A thread that asks for all cores gets its cpuset's.
std::map<int, int> unbound_cores() {
  return std::async(std::launch::async,
                    [] {
                      Mask all{};
                      std::ranges::fill(std::as_writable_bytes(std::span(all)), std::byte{0xFF});
                      // Where that is forbidden, the binding is all that there is.
                      static_cast<void>(sched_setaffinity(0, sizeof(Mask), all.data()));
                      return own_cores();
                    })
      .get();
}

constexpr double unlimited = std::numeric_limits<int>::max();

/// The number in one of a launcher's variables, or 0.
int number_in(const char* variable) {
  const char* const text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::max(std::atoi(text), 0) : 0;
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

/// This rank's placement, as numbers in a text.
std::string own_placement() {
  const std::map<int, int> unbound = unbound_cores();
  const int cpus_a_core = unbound.begin()->second;
  double granted = std::min(static_cast<double>(unbound.size()), cpu_quota());
  const int slurm_host_cpus = number_in("SLURM_CPUS_ON_NODE");
  // SLURM need not confine a job to its share of the host.
  if (slurm_host_cpus > 0) {
    granted = std::min(granted, static_cast<double>(slurm_host_cpus) / cpus_a_core);
  }
  std::string text = fmt::format("{} {} {} {} {}", granted >= 1 ? static_cast<int>(granted) : 1,
                                 cpus_a_core, number_in("OMPI_COMM_WORLD_LOCAL_SIZE"),
                                 number_in("SLURM_CPUS_PER_TASK"), slurm_host_cpus);
  for (const auto& [core, cpus] : own_cores()) text += fmt::format(" {}", core);
  return text;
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
  std::vector<Placement> placements;
  for (const std::string& text : communicator.all_gather_text(own_placement())) {
    Placement placement{communicator.hosts()[placements.size()]};
    std::istringstream numbers(text);
    numbers >> placement.granted >> placement.cpus_a_core >> placement.launched >>
        placement.slurm_task_cpus >> placement.slurm_host_cpus;
    placement.cores.assign(std::istream_iterator<int>(numbers), {});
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
