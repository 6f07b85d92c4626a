#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/blocks.hpp"
#include "collectives/flight.hpp"
#include "collectives/job.hpp"
#include "collectives/operation.hpp"
#include "collectives/patience.hpp"
#include "collectives/progress_thread.hpp"
#include "collectives/pulse.hpp"
#include "collectives/stopwatch.hpp"

namespace lockstep::collectives {

/// Numbers a rank's collectives, advances them side by side, and waits for them under the deadline.
class Engine {
 public:
  /// All ranks construct one together.
  explicit Engine(std::unique_ptr<Job> job);

  Job& job() const { return *job_; }
  const Topology& topology() const { return venue_.topology; }
  void configure(const CommunicatorOptions& options);
  const CommunicatorOptions& options() const { return options_; }
  void set_step(std::int64_t step);
  void keep_alive();
  Buffer allocate(std::size_t bytes);

  /// Runs a collective, of which `call` gives the kind and any reduction, compression or root.
  /// `bounds` are those of uneven shares.
  void run(const Call& call, Elements elements, std::span<const std::int64_t> bounds = {});
  Request start(const Call& call, Elements elements);
  /// Advances all started collectives unless a thread does, and says whether anything moved.
  bool progress();
  bool test(Request request);
  /// Returns when the collective finished, which may be earlier, or the epoch if that is not known.
  Patience::Clock::time_point wait(Request request);
  void finalize();
  /// Makes no further use of the transport, which is about to end.
  void abandon();
  /// Counts a `TimeoutScope` in or out.
  void attend(int change);
  /// How long a wait may last at the moment.
  std::chrono::milliseconds timeout() const;

  /// Whether all ranks are on one host.
  bool one_host() const { return topology().hosts() == 1; }
  /// Whether `data` lies in memory from `allocate` that the ranks of this host share. On several
  /// hosts the answer may differ by rank.
  bool in_window(const void* data) const;
  /// How large collectives run on memory from `allocate`.
  std::string description() const;
  std::vector<std::string> take_notices();

  // For sums of device memory, which begin when a device is ready and not when they are called.

  /// Sets the next `count` sequence numbers aside, and returns the first. Messages meet by these
  /// numbers, so the ranks may begin the collectives at any time and in any order.
  std::uint64_t reserve(std::int64_t count);
  /// Begins a ring with a reserved number, on an operation that the caller advances. Shares are of
  /// whole grains.
  void begin_sum(Operation& operation, std::uint64_t sequence, Elements elements,
                 std::int64_t segment_bytes, std::int32_t grain = 1,
                 Compression compression = Compression::none);
  /// How such sums run, such as "ring over MPI".
  std::string ring_description() const;
  /// The most bytes in one message between hosts' memories.
  std::int64_t segment_bytes() const;
  /// The same, for a transport whose own default is `fallback`.
  std::int64_t segment_bytes_or(std::int64_t fallback) const;
  /// Tells the watchdog whether this rank is waiting for others.
  void post_waiting(bool waiting);
  /// The time that the rank's own thread has spent on collectives: waiting, or moving their data.
  std::chrono::nanoseconds time_waited() const { return stopwatch_.total(); }
  /// Pauses a wait in which nothing has moved, and says whether the timeout has passed.
  bool overdue(Patience& patience);
  /// The same memory, which `block_at` can then keep alive.
  Buffer share(Buffer memory);
  /// The memory from `allocate` or `share` that holds `data`, if any does.
  std::shared_ptr<Buffer> block_at(const void* data) const;
  /// Keeps what the messages of an abandoned sum may still touch, until the job ends.
  void keep(std::shared_ptr<void> remains) { remains_.push_back(std::move(remains)); }

 private:
  void open_window();
  bool wants_window() const;
  void check(const Call& call, const void* data) const;
  Flight& launch(Call call, Elements elements, bool blocking, std::span<const std::int64_t> bounds);
  Flight* find(Request request) const;
  Headway advance_started();
  void finish(Flight& flight);

  std::unique_ptr<Job> job_;
  Venue venue_;
  CommunicatorOptions options_;
  Status status_;
  Stopwatch stopwatch_;
  /// The last sequence number that was given out.
  std::uint64_t numbered_ = 0;
  std::vector<std::unique_ptr<Flight>> flights_;
  std::vector<std::shared_ptr<void>> remains_;
  Blocks blocks_;
  Pulse pulse_;
  /// Whether the hosts with several ranks have their windows.
  bool may_share_ = false;
  /// Why the window, or the latest block, is not in shared memory.
  std::string obstacle_;
  bool obstacle_told_ = false;
  bool finalized_ = false;
  int attendances_ = 0;
  /// It touches only the flights, and must end before they do.
  std::unique_ptr<ProgressThread> thread_;
};

}  // namespace lockstep::collectives

/// The public handle's private side.
class lockstep::Communicator::Impl : public collectives::Engine {
 public:
  using Engine::Engine;
  static Engine& of(Communicator& communicator) { return *communicator.impl_; }
};
