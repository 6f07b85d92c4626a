#include "collectives/launcher.hpp"

#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>

#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace lockstep::collectives {
namespace {

pid_t parent_of(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string word; status >> word;) {
    if (word == "PPid:" && status >> pid) return pid;
  }
  return 0;
}

std::filesystem::path program_of(pid_t pid) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), unreadable).filename();
}

/// The forked process, which may only make system calls. Nobody is left to hear of a failure.
[[noreturn]] void see_launcher_out(pid_t launcher, int first_signal, int grace_ms) {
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

void end_launcher_after(std::chrono::milliseconds grace) {
  // A wrapper script may stand in between.
  for (pid_t pid = getppid(); pid > 0; pid = parent_of(pid)) {
    const std::filesystem::path program = program_of(pid);
    // The names of Open MPI 4, and of 5.
    const bool daemon = program == "orted" || program == "prted";
    if (!daemon && program != "orterun" && program != "prte") continue;
    // A daemon takes its ranks along on SIGTERM. mpirun has already ended its own, and would crash.
    const int signal = daemon ? SIGTERM : SIGKILL;
    // This process cannot do it, since the first thing that the launcher does is to kill it.
    if (fork() == 0) see_launcher_out(pid, signal, static_cast<int>(grace.count()));
    return;
  }
}

}  // namespace lockstep::collectives
