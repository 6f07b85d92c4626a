// What the tests of launches and faults share.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace lockstep::test {

/// The path of one of the project's scripts.
std::string script(const std::string& name);

/// One command after the other.
Command operator+(Command first, const Command& second);

/// The words of a text.
Command words(const std::string& text);

/// These skip the test case on a machine that cannot run netns-cluster, its --rate, or
/// slurm-sandbox.
void need_hosts();
void need_slow_links();
void need_slurm();

/// A job that runs in a folder, and whose processes can all be found again.
class TrackedJob : public Process {
 public:
  TrackedJob(const std::filesystem::path& folder, const Command& command);

  /// Those of its processes that have this "NAME=value" in their environment.
  std::vector<int> processes_with(const std::string& variable) const;
  /// Waits for the job's end, and checks that it leaves no process behind.
  ProcessResult finish();

 private:
  TrackedJob(const std::filesystem::path& folder, const Command& command, std::string mark);

  std::string mark_;
};

}  // namespace lockstep::test
