#include "cluster/rigs.hpp"

#include <csignal>
#include <fstream>
#include <iterator>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include "core/fail.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

std::string script(const std::string& name) {
  return SOURCE_ROOT "/scripts/" + name;
}

Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Command words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

void need_root() {
  if (run_process(words("unshare --net --uts --mount true")).exit_code != 0) {
    skip("only root can make namespaces");
  }
}

TrackedJob::TrackedJob(const std::filesystem::path& folder, const Command& command)
    : TrackedJob(folder, command,
                 fmt::format("TRACKED_JOB={}-{}", folder.string(), std::random_device()())) {}

TrackedJob::TrackedJob(const std::filesystem::path& folder, const Command& command,
                       std::string mark)
    : Process(Command{"env", "-C", folder, mark} + command), mark_(std::move(mark)) {}

std::vector<int> TrackedJob::processes_with(const std::string& variable) const {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const int pid = std::atoi(entry.path().filename().c_str());
    std::ifstream file(entry.path() / "environ");
    std::set<std::string> environment;
    for (std::string item; pid > 0 && std::getline(file, item, '\0');) environment.insert(item);
    if (environment.contains(mark_) && environment.contains(variable)) found.push_back(pid);
  }
  return found;
}

ProcessResult TrackedJob::finish() {
  ProcessResult result = wait();
  // What was killed last may take a moment to die.
  for (int look = 0; look < 100 && !processes_with(mark_).empty(); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  const std::vector<int> left = processes_with(mark_);
  for (const int pid : left) static_cast<void>(kill(pid, SIGKILL));
  INFO(result.err);
  CHECK(left.empty());
  CHECK_THAT(result.err, !mentions("outlasted mpirun"));
  return result;
}

}  // namespace lockstep::test
