// The cases of `doctor --full`. Each runs in a process of its own, as `doctor --case NAME`, so that
// a hang or a crash costs only that case. It ends its output with a line that has its verdict.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/train/strategy.hpp>

namespace lockstep::app::checks {

/// A case throws this where the host cannot run it. Any other exception is a failure.
class Skipped : public Error {
 public:
  using Error::Error;
};

/// How a case's processes are started.
enum class Start : std::uint8_t {
  /// One process, which needs neither mpirun nor a network.
  alone,
  /// Two ranks under mpirun.
  two_ranks,
  /// The same, but NCCL takes them for two hosts. Only then does it let them share a GPU.
  two_hosts,
};

struct Case {
  /// Such as "parity/cnn/bf16": the part, and then what tells the part's cases apart.
  std::string name;
  std::chrono::seconds limit;
  /// Returns what it found. All ranks call it together, with options that name a kind of device.
  std::function<std::string(Communicator&, StrategyOptions)> run;
  Start start = Start::alone;
  /// Names how its ranks sum their gradients, if they do.
  std::string_view route;
};

/// The most telling come first. The very first opens the device, and the second loads the
/// libraries.
std::span<const Case> all_cases();

/// Returns the first two cases, and those that fit the words. Words for the same place in a name
/// are alternatives: "parity,mlp,cnn" gives the parity of two models. Throws InputError.
std::vector<const Case*> select_cases(std::span<const std::string> words);

// A case's output has lines that begin with these. The report's head repeats what was found.
inline constexpr std::string_view passed_mark = "passed: ";
inline constexpr std::string_view skipped_mark = "skipped: ";
inline constexpr std::string_view found_mark = "found: ";

/// Runs a case in this job, and prints its verdict or throws. All ranks call it together.
void run_case(Communicator& communicator, std::string_view name, const StrategyOptions& options);

// host.cpp has the cases of the part "host".

std::string open_the_device(Communicator& communicator, StrategyOptions options);
std::string load_libraries(Communicator& communicator, StrategyOptions options);
std::string load_nccl(Communicator& communicator, StrategyOptions options);
std::string find_loopback(Communicator& communicator, StrategyOptions options);
std::string join_two_ranks(Communicator& communicator, StrategyOptions options);

bool is_loopback_up();

}  // namespace lockstep::app::checks
