#include "app/doctor/child.hpp"

#include <cerrno>
#include <csignal>
#include <memory>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <spawn.h>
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

pid_t spawn(Child& child) {
  const auto check = [&](int error) {
    if (error == 0) return;
    reject("cannot start {}: {}", child.command[0], std::generic_category().message(error));
  };
  posix_spawn_file_actions_t files;
  check(posix_spawn_file_actions_init(&files));
  const std::unique_ptr<decltype(files), int (*)(decltype(files)*)> files_owner(
      &files, posix_spawn_file_actions_destroy);
  check(posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0));
  check(posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, child.log.c_str(),
                                         O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, 0600));
  check(posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO));

  posix_spawnattr_t attributes;
  check(posix_spawnattr_init(&attributes));
  const std::unique_ptr<posix_spawnattr_t, int (*)(posix_spawnattr_t*)> attributes_owner(
      &attributes, posix_spawnattr_destroy);
  check(posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID));

  pid_t pid = 0;
  check(posix_spawnp(&pid, child.command[0].c_str(), &files, &attributes,
                     as_c_array(child.command).data(), as_c_array(child.environment).data()));
  return pid;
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

std::optional<int> run_child(Child child, std::chrono::milliseconds limit,
                             const std::function<bool()>& is_interrupted) {
  const pid_t pid = spawn(child);
  if (const std::optional<int> code = wait_for(pid, limit, is_interrupted)) return code;
  // A process that is stuck in a GPU's driver outlives even the second signal, and is left behind.
  for (const int signal : {SIGTERM, SIGKILL}) {
    // A stopped process takes no signal but SIGKILL until it goes on.
    if (kill(-pid, signal) != 0 || kill(-pid, SIGCONT) != 0 ||
        wait_for(pid, grace, [] { return false; }))
      break;
  }
  return std::nullopt;
}

}  // namespace lockstep::app::checks
