#include "collectives/mpi/launch.hpp"

#include <bit>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <mpi.h>

#include "collectives/topology.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

std::optional<std::int64_t> number_in(const char* variable) {
  const char* found = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  const std::string_view text = found != nullptr ? found : "";
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// A batch script and an interactive shell have SLURM's variables too, and are one process each.
bool in_slurm_step() {
  constexpr std::int64_t first_special_step = 0xFFFFFFF0;
  const std::optional<std::int64_t> step = number_in("SLURM_STEP_ID");
  return step && *step >= 0 && *step < first_special_step && !number_in("SLURM_PTY_PORT");
}

/// The rank that the launcher has given this process.
std::int64_t launched_rank() {
  return number_in("PMIX_RANK").value_or(number_in("PMI_RANK").value_or(0));
}

/// Whether a signal or a debugger has stopped the process that has this folder in /proc.
bool is_stopped(const std::filesystem::path& process) {
  std::string line;
  std::getline(std::ifstream(process / "stat"), line);
  const std::size_t name_end = line.rfind(") ");
  return name_end != std::string::npos && (line[name_end + 2] == 'T' || line[name_end + 2] == 't');
}

/// The ranks of this job that are stopped on this host.
std::set<std::int64_t> stopped_ranks() {
  constexpr std::string_view rank_is = "PMIX_RANK=";
  const char* const job = std::getenv("PMIX_NAMESPACE");  // NOLINT(concurrency-mt-unsafe)
  if (job == nullptr) return {};
  std::set<std::int64_t> ranks;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    if (!is_stopped(*entry)) continue;
    std::ifstream environment(entry->path() / "environ");
    bool in_job = false;
    std::optional<std::int64_t> rank;
    for (std::string variable; std::getline(environment, variable, '\0');) {
      if (variable == fmt::format("PMIX_NAMESPACE={}", job)) in_job = true;
      if (variable.starts_with(rank_is)) rank = std::atoll(&variable[rank_is.size()]);
    }
    if (in_job && rank) ranks.insert(*rank);
  }
  return ranks;
}

}  // namespace

std::chrono::seconds stagger_of_start() {
  constexpr std::chrono::seconds time_for_launcher(4);
  return time_for_launcher * std::bit_width(static_cast<std::uint64_t>(launched_rank()));
}

std::string describe_failed_start(std::chrono::milliseconds timeout) {
  const std::string host = host_name();
  std::vector<std::string> stopped;
  for (const std::int64_t rank : stopped_ranks()) {
    stopped.push_back(fmt::format("rank {} on {}", rank, host));
  }
  return fmt::format(
      "rank {} on {} timed out while MPI was starting, after {:g} s.\n{}.", launched_rank(), host,
      std::chrono::duration<double>(timeout).count(),
      stopped.empty() ? "Check that every rank was launched, and can reach the others"
                      : fmt::format("A signal or a debugger has stopped {}", format_list(stopped)));
}

void prepare_mpi() {
  // For each shared window, this component of Open MPI 5 prints an error that means nothing.
  if constexpr (OMPI_MAJOR_VERSION == 5) {
    static_cast<void>(setenv("OMPI_MCA_osc", "^ucx", 0));  // NOLINT(concurrency-mt-unsafe)
  }
}

bool srun_keeps_ranks_apart() {
  return in_slurm_step() && !number_in("PMIX_RANK") && !number_in("PMI_RANK");
}

std::optional<std::string> complaint_if_alone() {
  const bool slurm = in_slurm_step();
  // The innermost launcher counts: mpirun may itself have used srun to reach a node.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}) {
    const std::optional<std::int64_t> processes = number_in(variable);
    if (!processes || (!slurm && std::string_view(variable).starts_with("SLURM"))) continue;
    if (*processes <= 1) return std::nullopt;
    return fmt::format(
        "{} processes were launched ({}), but MPI finds each alone, so each would do the whole "
        "job.\n"
        "{}\nIf they are meant to be separate jobs, set {}=1.",
        *processes, variable,
        slurm ? "Use srun --mpi=pmix (see srun --mpi=list), or mpirun in the batch script."
              : "Use the mpirun of the Open MPI that this program was built with.",
        variable);
  }
  return std::nullopt;
}

}  // namespace lockstep::collectives
