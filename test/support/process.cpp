#include "support/process.hpp"

#include <csignal>
#include <optional>
#include <thread>

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fail.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

pid_t spawn(Command command, const TempDir& logs) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  if (posix_spawn_file_actions_init(&actions) != 0) fail("cannot start {}", command[0]);
  const auto open_as = [&](int descriptor, const std::filesystem::path& path, int flags) {
    return posix_spawn_file_actions_addopen(&actions, descriptor, path.c_str(), flags, 0600) == 0;
  };
  pid_t pid = 0;
  const bool started =
      open_as(STDIN_FILENO, "/dev/null", O_RDONLY) &&
      open_as(STDOUT_FILENO, logs / "out", O_WRONLY | O_CREAT) &&
      open_as(STDERR_FILENO, logs / "err", O_WRONLY | O_CREAT) &&
      posix_spawnp(&pid, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  if (!started) fail("cannot start {}", command[0]);
  return pid;
}

/// Open MPI 5's mpirun follows every abort with this banner, and no rank can keep it from that.
std::string without_abort_banner(std::string text) {
  const std::string rule = std::string(74, '-') + '\n';
  const std::size_t begin = text.find(rule + "prterun has exited due to process rank");
  if (begin == std::string::npos) return text;
  const std::size_t end = text.find(rule, begin + rule.size());
  if (end != std::string::npos) text.erase(begin, end + rule.size() - begin);
  std::erase(text, '\0');
  return text;
}

}  // namespace

Process::Process(Command command) : command_(std::move(command)), pid_(spawn(command_, logs_)) {}

Process::~Process() {
  // SIGTERM first, so that mpirun takes its ranks with it.
  for (const int number : {SIGTERM, SIGKILL}) {
    if (exit_code_ || kill(pid_, number) != 0 || ends_within(std::chrono::seconds(10))) break;
  }
}

void Process::signal(int number) const {
  if (exit_code_ || kill(pid_, number) != 0) give_up("took no signal");
}

void Process::await(const std::filesystem::path& file, std::chrono::seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (bool ended = false; !std::filesystem::exists(file) || std::filesystem::is_empty(file);) {
    if (ended || std::chrono::steady_clock::now() > deadline) {
      give_up("did not write " + file.string());
    }
    ended = ends_within(std::chrono::milliseconds(5));
  }
}

ProcessResult Process::wait(std::chrono::seconds timeout) {
  if (!ends_within(timeout)) give_up(fmt::format("did not end within {} s", timeout.count()));
  return {*exit_code_, read_file(logs_ / "out"), without_abort_banner(read_file(logs_ / "err"))};
}

bool Process::ends_within(std::chrono::milliseconds time) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (!exit_code_ && std::chrono::steady_clock::now() < deadline) {
    if (int status = 0; waitpid(pid_, &status, WNOHANG) == pid_) {
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  return exit_code_.has_value();
}

void Process::give_up(const std::string& why) const {
  fail("`{}` {}:\n{}{}", fmt::join(command_, " "), why, read_file(logs_ / "out"),
       read_file(logs_ / "err"));
}

ProcessResult run_process(const Command& command, std::chrono::seconds timeout) {
  return Process(command).wait(timeout);
}

Command mpirun(int ranks, const Command& command) {
  Command result{"mpirun", "--allow-run-as-root", "--oversubscribe", "-np", std::to_string(ranks)};
  result.insert(result.end(), command.begin(), command.end());
  return result;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace lockstep::test
