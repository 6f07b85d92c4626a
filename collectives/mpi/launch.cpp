#include "collectives/mpi/launch.hpp"

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include <fmt/core.h>
#include <mpi.h>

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

}  // namespace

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
