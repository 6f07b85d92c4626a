#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "support/temp_dir.hpp"

namespace lockstep::test {

using Command = std::vector<std::string>;

struct ProcessResult {
  /// 128 plus the signal, if one ended the process.
  int exit_code = 0;
  std::string out;
  std::string err;
};

/// A command that runs beside the test. The destructor ends it, if it has not ended.
class Process {
 public:
  explicit Process(Command command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void signal(int number) const;
  /// Returns once `file` has some bytes. Throws if the process ends first, or after the timeout.
  void await(const std::filesystem::path& file, std::chrono::seconds timeout = patience);
  /// Returns once it has ended. Throws after the timeout.
  ProcessResult wait(std::chrono::seconds timeout = patience);

 private:
  static constexpr std::chrono::seconds patience{120};
  /// Whether it ends within that time.
  bool ends_within(std::chrono::milliseconds time);
  [[noreturn]] void give_up(const std::string& why) const;

  Command command_;
  TempDir logs_;
  int pid_;
  std::optional<int> exit_code_;
};

/// Runs a command to its end. Past the timeout it ends the process, and throws.
ProcessResult run_process(const Command& command,
                          std::chrono::seconds timeout = std::chrono::seconds(120));

/// `command` under mpirun, on any number of cores and as any user.
Command mpirun(int ranks, const Command& command);

/// How often `part` occurs in `text`.
int occurrences(const std::string& text, const std::string& part);

}  // namespace lockstep::test
