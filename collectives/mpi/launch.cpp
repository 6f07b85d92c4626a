#include "collectives/mpi/launch.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <fmt/core.h>
#include <mpi.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "collectives/failure.hpp"
#include "collectives/job.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// A batch script and an interactive shell have SLURM's variables too, and are one process each.
bool in_slurm_step() {
  constexpr std::int64_t first_special_step = 0xFFFFFFF0;
  const std::optional<std::int64_t> step = number_in_environment("SLURM_STEP_ID");
  return step && *step >= 0 && *step < first_special_step &&
         !number_in_environment("SLURM_PTY_PORT");
}

/// The rank that the launcher has given this process.
std::int64_t launched_rank() {
  return number_in_environment("PMIX_RANK").value_or(number_in_environment("PMI_RANK").value_or(0));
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

std::filesystem::path program_of(pid_t pid) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), unreadable).filename();
}

/// The mpirun, or mpirun's daemon, that started this process.
struct Launcher {
  pid_t pid = 0;
  bool is_daemon = false;
};

std::optional<Launcher> find_launcher() {
  // A wrapper script may stand in between.
  for (pid_t pid = getppid(); pid > 0;
       pid = static_cast<pid_t>(process_status(pid, "PPid:").value_or(0))) {
    const std::filesystem::path program = program_of(pid);
    // Open MPI 4 calls its programs orted and orterun, and Open MPI 5 prted and prte.
    const bool daemon = program == "orted" || program == "prted";
    if (daemon || program == "orterun" || program == "prte") return Launcher{pid, daemon};
  }
  return std::nullopt;
}

// A signal handler uses these three. The last is a parameter of Open MPI 4, and else null.
std::atomic<pid_t> launcher_pid = 0;
std::atomic<bool> launcher_has_warned = false;
bool* const mpi_is_quiet = static_cast<bool*>(dlsym(RTLD_DEFAULT, "orte_execute_quiet"));

/// It is looked up early, since dlsym waits for any dlopen that hangs.
const auto quiet_abort = reinterpret_cast<decltype(&MPI_Abort)>(
    OMPI_MAJOR_VERSION == 5 ? dlsym(RTLD_DEFAULT, "ompi_mpi_abort") : nullptr);

/// Runs in the forked process, which may only make system calls and has nowhere to report errors.
[[noreturn]] void signal_launcher(pid_t launcher, int first_signal, int grace_ms) {
  // The launcher kills a rank's process group, and waits for the rank's pipes to close.
  setsid();
  syscall(SYS_close_range, 0U, ~0U, 0U);
  pollfd ended{static_cast<int>(syscall(SYS_pidfd_open, launcher, 0U)), POLLIN};
  for (const int signal : {first_signal, SIGKILL}) {
    if (ended.fd < 0 || poll(&ended, 1, grace_ms) != 0) break;
    syscall(SYS_pidfd_send_signal, ended.fd, signal, nullptr, 0U);
  }
  _exit(0);
}

}  // namespace

std::chrono::seconds extra_start_time() {
  constexpr std::chrono::seconds time_to_end_ranks(4);
  return time_to_end_ranks * std::bit_width(static_cast<std::uint64_t>(launched_rank()));
}

std::string describe_failed_start(std::chrono::milliseconds timeout) {
  // `name_of_rank` needs the hosts of all ranks, which are unknown until MPI has started.
  const auto name = [](std::int64_t rank) {
    return fmt::format("rank {} ({})", rank, host_name());
  };
  std::vector<std::string> stopped;
  for (const std::int64_t rank : stopped_ranks()) stopped.push_back(name(rank));
  return fmt::format(
      "{} timed out while MPI was starting, after {:g} s.\n{}.", name(launched_rank()),
      std::chrono::duration<double>(timeout).count(),
      stopped.empty() ? "Check that every rank was launched, and can reach the others"
                      : fmt::format("A signal or a debugger has stopped {}", format_list(stopped)));
}

void prepare_mpi() {
  // With registered buffers, a captured send and receive can hang between hosts with GPUDirect.
  static_cast<void>(setenv("NCCL_GRAPH_REGISTER", "0", 0));  // NOLINT(concurrency-mt-unsafe)
  // For each shared window, this component of Open MPI 5 prints an error that means nothing.
  if constexpr (OMPI_MAJOR_VERSION == 5) {
    static_cast<void>(setenv("OMPI_MCA_osc", "^ucx", 0));  // NOLINT(concurrency-mt-unsafe)
  }
}

bool srun_keeps_ranks_apart() {
  return in_slurm_step() && !number_in_environment("PMIX_RANK") &&
         !number_in_environment("PMI_RANK");
}

std::optional<std::string> error_if_alone() {
  const bool slurm = in_slurm_step();
  // The innermost launcher counts: mpirun may itself have used srun to reach a node.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}) {
    const std::optional<std::int64_t> processes = number_in_environment(variable);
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

void end_launcher_after(std::chrono::milliseconds grace) {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher) return;
  // A daemon takes its ranks along on SIGTERM. mpirun has already ended its own, and would crash.
  const int signal = launcher->is_daemon ? SIGTERM : SIGKILL;
  // A child must send the signal, since the first thing that the launcher does is to kill us.
  if (fork() == 0) signal_launcher(launcher->pid, signal, static_cast<int>(grace.count()));
}

void listen_to_launcher() {
  const std::optional<Launcher> launcher = find_launcher();
  struct sigaction action {};
  if (!launcher || sigaction(SIGCONT, nullptr, &action) != 0 || action.sa_handler != SIG_DFL)
    return;
  launcher_pid = launcher->pid;
  silence_mpi(false);  // This notes the user's own setting, which a signal handler must not do.
  action.sa_sigaction = [](int /*signal*/, siginfo_t* details, void* /*context*/) {
    if (details->si_pid != launcher_pid) return;
    launcher_has_warned = true;
    silence_mpi(true);
  };
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  if (sigaction(SIGCONT, &action, nullptr) != 0)
    fail("cannot handle SIGCONT: {}", describe_errno());
}

bool take_launcher_warning() {
  return launcher_has_warned.exchange(false);
}

void silence_mpi(bool silent) {
  static const bool was_quiet = mpi_is_quiet != nullptr && *mpi_is_quiet;
  if (mpi_is_quiet != nullptr) *mpi_is_quiet = silent || was_quiet;
}

void wake_launcher() {
  // If the signal is lost, the job only ends a little later.
  if (const std::optional<Launcher> launcher = find_launcher()) {
    static_cast<void>(kill(launcher->pid, SIGCHLD));
  }
}

void end_all_processes(const Failure& failure) {
  print_failure(failure);
  // Open MPI 4 would bury our message under a banner. Setting this parameter from the start would
  // also hide its explanations of real faults.
  silence_mpi(true);
  // Open MPI 5 has no such parameter. Its MPI_Abort prints the banner, and then calls this.
  if (quiet_abort != nullptr) quiet_abort(MPI_COMM_WORLD, static_cast<int>(failure.code));
  static_cast<void>(MPI_Abort(MPI_COMM_WORLD, static_cast<int>(failure.code)));
  std::_Exit(static_cast<int>(failure.code));
}

Deadline::Deadline(std::chrono::milliseconds timeout, std::function<std::string()> message)
    : thread_([timeout, text = std::move(message), cancelled = cancel_.get_future()] {
        // Counting ticks leaves out the time in which the job was suspended.
        constexpr std::chrono::milliseconds tick(250);
        for (auto left = std::max(timeout, shortest); left.count() > 0; left -= tick) {
          if (cancelled.wait_for(tick) == std::future_status::ready) return;
        }
        end_process({Cause::timeout, ExitCode::failed, text()});
      }) {}

}  // namespace lockstep::collectives
