#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>
#include <lockstep/device/kernel.hpp>

namespace lockstep {

struct StrategyOptions {
  /// Without one, the best that the rank has.
  std::optional<DeviceKind> device;
  Precision precision = Precision::fp32;
  /// Compute threads of this rank. With 0, its share of the cores in its affinity mask.
  int threads = 0;
  CommunicatorOptions communicator;
  /// Where rank 0 prints progress and notices. Null is quiet, and only stdout gets a progress bar.
  std::FILE* log = stdout;
  /// Whether ranks on different processors all take the fastest kernels that they have in common,
  /// and so round alike, as `TrainerOptions::exact` needs. Otherwise each takes its own fastest.
  bool same_kernels = false;
};

/// What every rank knows of each.
struct RankInfo {
  std::string host;
  /// The cores that it may run on, each named by its first hardware thread.
  std::vector<int> cores;
  int threads = 0;
  /// Such as "cpu (avx2)".
  std::string device;
  /// The UUID of its GPU, if it uses one.
  std::string gpu;
};

/// Where one rank of a job runs: its peers, its device and its threads.
class LOCKSTEP_API Strategy {
 public:
  struct Context;

  /// All ranks construct it together. The communicator must outlive it.
  explicit Strategy(Communicator& communicator, const StrategyOptions& options = {});
  /// The same, but it keeps the communicator, as in `Strategy(adopt(ranks))`.
  explicit Strategy(Communicator&& communicator, const StrategyOptions& options = {});
  /// For Lockstep's own use, as is `context`.
  explicit Strategy(std::unique_ptr<Context> context);
  ~Strategy();
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;

  Communicator& communicator() const;
  int rank() const { return communicator().rank(); }
  int ranks() const { return communicator().size(); }
  int threads() const;
  /// One line that gives ranks, hosts, threads, device and collective.
  const std::string& description() const;
  /// All ranks, in order.
  const std::vector<RankInfo>& roster() const;

  /// Prints a line to the log, once for the job: rank 0 does, and the other ranks do nothing.
  void print(std::string_view line) const;

  Context& context() const { return *context_; }

 private:
  /// Null if the caller keeps the communicator.
  std::unique_ptr<Communicator> kept_;
  std::unique_ptr<Context> context_;
};

/// Runs `body` as one rank of the job that launched this process, and returns main's exit code. An
/// exception on any rank ends all ranks with one message: exit code 2 for an InputError, else 1.
LOCKSTEP_API int run(int argc, char** argv, const std::function<void(Communicator&)>& body);

/// The same, with a default strategy.
LOCKSTEP_API int run(int argc, char** argv, const std::function<void(Strategy&)>& body);

}  // namespace lockstep
