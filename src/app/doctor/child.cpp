#include "app/doctor/child.hpp"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <thread>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app::checks {
namespace {

/// How long mpirun gets to end its ranks, which lie outside its process group.
constexpr std::chrono::seconds grace(4);

std::vector<char*> as_c_array(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// Opens a file as one of the standard streams.
bool open_as(int stream, const char* path, int flags) {
  const int file = open(path, flags, 0600);
  return file == stream || (file >= 0 && dup2(file, stream) >= 0 && close(file) == 0);
}

pid_t spawn(Child& child) {
  const std::vector<char*> command = as_c_array(child.command);
  const std::vector<char*> environment = as_c_array(child.environment);
  const std::string failure = "cannot start " + child.command[0];
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) reject("{}: {}", failure, describe_errno());
  if (pid > 0) return pid;

  // The parent may have died before the request was made.
  if (setsid() >= 0 && die_with_parent() && getppid() == parent &&
      open_as(STDIN_FILENO, "/dev/null", O_RDONLY) &&
      open_as(STDOUT_FILENO, child.log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND) &&
      dup2(STDOUT_FILENO, STDERR_FILENO) >= 0)
    execvpe(command[0], command.data(), environment.data());
  std::perror(failure.c_str());
  _exit(cannot_start);
}

std::optional<int> wait_for(pid_t pid, std::chrono::milliseconds time,
                            const std::function<bool()>& gives_up) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < deadline && !gives_up()) {
    int status = 0;
    const pid_t ended = waitpid(pid, &status, WNOHANG);
    if (ended == pid) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (ended < 0 && errno != EINTR) fail("cannot wait for process {}: {}", pid, describe_errno());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return std::nullopt;
}

}  // namespace

bool die_with_parent() {
  return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

std::optional<int> run_child(Child child, std::chrono::milliseconds limit,
                             const std::function<bool()>& is_interrupted) {
  const pid_t pid = spawn(child);
  if (const std::optional<int> code = wait_for(pid, limit, is_interrupted)) return code;
  // A process that is stuck in a GPU's driver outlives even the second signal, and is left behind.
  for (const int signal : {SIGTERM, SIGKILL}) {
    // A child that has only just been forked has no group yet.
    const pid_t target = getpgid(pid) == pid ? -pid : pid;
    // A stopped process takes no signal but SIGKILL until it goes on.
    if (kill(target, signal) != 0 || kill(target, SIGCONT) != 0 ||
        wait_for(pid, grace, [] { return false; }))
      break;
  }
  return std::nullopt;
}

}  // namespace lockstep::app::checks
