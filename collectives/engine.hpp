#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/job.hpp"
#include "collectives/pending_collective.hpp"
#include "collectives/progress.hpp"
#include "collectives/schedule_runner.hpp"

namespace lockstep::collectives {

/// The core of a `Communicator`. It numbers a rank's collectives, advances them side by side, and
/// waits for them under the timeout.
class Engine {
 public:
  /// All ranks construct one together.
  explicit Engine(std::unique_ptr<Job> job);

  Job& job() const { return *job_; }
  const Topology& topology() const { return context_.topology; }
  void configure(const CommunicatorOptions& options);
  const CommunicatorOptions& options() const { return options_; }
  void set_step(std::int64_t step);
  void keep_alive();
  Buffer allocate(std::size_t bytes);

  /// Runs a collective to its end. `call` gives the kind and any reduction, compression or root,
  /// and `bounds` the offsets of uneven shares.
  void run(const Call& call, Elements elements, std::span<const std::int64_t> bounds = {});
  Request start(const Call& call, Elements elements);
  /// Advances all started collectives unless a thread does, and says whether anything moved.
  bool progress();
  bool test(Request request);
  /// Returns the time at which the collective finished, or the clock's epoch if that is unknown.
  Backoff::Clock::time_point wait(Request request);
  void finalize();
  /// Makes no further use of the transport, which is about to end.
  void abandon();
  /// Adds 1 or -1 to the number of `TimeoutScope`s.
  void count_timeout_scopes(int change);
  /// How long a wait may last at the moment.
  std::chrono::milliseconds timeout() const;

  /// Whether all ranks are on one host.
  bool one_host() const { return topology().hosts() == 1; }
  /// This rank's network to the other hosts.
  const Fabric& fabric() const { return fabric_; }
  /// The algorithm and the transport of a large collective on memory from `allocate`.
  std::string description() const;
  std::vector<std::string> take_notices();

  // The rest serves all-reduces of device memory, which begin only when the device is ready.

  /// Reserves the next `count` sequence numbers, and returns the first. Messages are matched by
  /// these numbers, so the ranks may begin the collectives at any time and in any order.
  std::uint64_t reserve(std::int64_t count);
  /// Begins a ring all-reduce with a reserved number, on a runner that the caller advances. Each
  /// segment begins at a multiple of `grain` elements.
  void begin_all_reduce(ScheduleRunner& runner, std::uint64_t sequence, Elements elements,
                        std::int64_t segment_bytes, std::int32_t grain = 1,
                        Compression compression = Compression::none);
  /// Such as "ring over MPI".
  std::string ring_description() const;
  /// The most bytes in one message of host memory.
  std::int64_t segment_bytes() const;
  /// The most bytes in one message, on a route whose own default is `fallback`.
  std::int64_t segment_bytes_or(std::int64_t fallback) const;
  /// Tells the watchdog whether this rank is waiting for others.
  void post_waiting(bool waiting);
  /// The time that the rank's own thread has spent on collectives: waiting, or moving their data.
  std::chrono::nanoseconds time_waited() const { return stopwatch_.total(); }
  /// Pauses a wait in which nothing has moved, and says whether the timeout has passed.
  bool overdue(Backoff& backoff);
  /// Registers memory, so that `block_at` can keep it alive, and returns it.
  Buffer share(Buffer memory);
  /// The memory from `allocate` or `share` that holds `data`, if any does.
  std::shared_ptr<Buffer> block_at(const void* data) const;
  /// Keeps memory that an abandoned collective's messages may still touch, until the job ends.
  void keep(std::shared_ptr<void> remains) { remains_.push_back(std::move(remains)); }

 private:
  void agree_on_fabric();
  void open_window();
  bool wants_window() const;
  void check(const Call& call, const void* data) const;
  PendingCollective& launch(Call call, Elements elements, bool blocking,
                            std::span<const std::int64_t> bounds);
  PendingCollective* find(Request request) const;
  PollResult advance_started();
  void finish(PendingCollective& pending);

  std::unique_ptr<Job> job_;
  CollectiveContext context_;
  CommunicatorOptions options_;
  Status status_;
  Stopwatch stopwatch_;
  /// The last sequence number that was given out.
  std::uint64_t last_number_ = 0;
  std::vector<std::unique_ptr<PendingCollective>> pending_;
  std::vector<std::shared_ptr<void>> remains_;
  Blocks blocks_;
  Heartbeat heartbeat_;
  Fabric fabric_;
  /// Whether the fabric of every rank is RDMA.
  bool all_rdma_ = false;
  /// Whether the hosts with several ranks have their windows.
  bool may_share_ = false;
  /// Why the window, or the latest block, is not in shared memory. It is empty if they are.
  std::string fallback_reason_;
  bool fallback_reported_ = false;
  bool finalized_ = false;
  int timeout_scopes_ = 0;
  /// The thread uses `pending_`, so it is declared later and ends first.
  std::unique_ptr<ProgressThread> thread_;
};

}  // namespace lockstep::collectives

/// The public handle's private side.
class lockstep::Communicator::Impl : public collectives::Engine {
 public:
  using Engine::Engine;
  static Engine& of(Communicator& communicator) { return *communicator.impl_; }
};
