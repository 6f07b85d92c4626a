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
namespace {

/// Skips unless these commands work in new namespaces. They stand in for a script, since a fault of
/// the script itself must fail its test.
void need(const std::string& what, const std::string& namespaces, const std::string& commands) {
  const ProcessResult probe = run_process(
      words("env unshare --net --uts " + namespaces) +
      Command{"sh", "-c", "hostname probe && ip link add br0 type bridge && " + commands});
  if (probe.exit_code == 0) return;
  skip(fmt::format("cannot have {} here: {}", what, probe.err.substr(0, probe.err.find('\n'))));
}

}  // namespace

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

void need_hosts() {
  need("several hosts", "", "nsenter --net=/proc/$$/ns/net ip link add eth0 type veth");
}

void need_slow_links() {
  need_hosts();
  need("slow links", "", "tc qdisc add dev br0 root tbf rate 1gbit burst 72kb limit 16mb");
}

void need_slurm() {
  need("a private SLURM", "--pid --mount-proc --kill-child",
       "mount -t tmpfs probe /run && PATH=$PATH:/usr/sbin && munged -V && slurmctld -V && slurmd "
       "-V");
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
