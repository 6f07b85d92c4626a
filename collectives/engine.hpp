#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/job.hpp"
#include "collectives/operation.hpp"

namespace lockstep::collectives {

/// Numbers a rank's collectives, picks their schedules, advances them side by side, and waits for
/// them under the deadline.
class Engine {
 public:
  explicit Engine(std::unique_ptr<Job> job);

  Job& job() const { return *job_; }
  void configure(const CommunicatorOptions& options);
  const CommunicatorOptions& options() const { return options_; }
  void set_step(std::int64_t step);
  Buffer allocate(std::size_t bytes) { return share(Buffer::host(bytes)); }

  /// Runs a collective, of which `call` gives the kind and any reduction or root.
  void run(const Call& call, Elements elements);
  /// Starts one. An exception may then destroy the elements before `wait`, while messages are in
  /// flight. So memory from `allocate` is kept alive, and any other is worked on in a copy.
  Request start(const Call& call, Elements elements);
  /// Advances all started collectives, and says whether anything moved.
  bool progress();
  bool test(Request request);
  void wait(Request request);
  void finalize();

  /// Whether all ranks are on one host.
  bool one_host() const { return one_host_; }
  /// Whether `data` lies in memory from `allocate` that the ranks of this host share.
  bool in_window(const void* /*data*/) const { return false; }
  std::vector<std::string> take_notices() { return std::exchange(notices_, {}); }

  // For sums of device memory, which begin when a device is ready and not when they are called.

  /// Sets the next `count` sequence numbers aside, and returns the first. Messages meet by these
  /// numbers, so the ranks may begin the collectives at any time and in any order.
  std::uint64_t reserve(std::int64_t count);
  /// Begins a sum with a reserved number, on an operation that the caller advances.
  void begin_sum(Operation& operation, std::uint64_t sequence, Elements elements,
                 std::int64_t segment_bytes, std::int32_t grain = 1, Kind kind = Kind::all_reduce);
  /// The most bytes in one message between hosts' memories.
  std::int64_t segment_bytes() const;
  /// The same, for a transport whose own default is `fallback`.
  std::int64_t segment_bytes_or(std::int64_t fallback) const;
  /// Tells the watchdog whether this rank is waiting for others.
  void post_waiting(bool waiting);
  /// The same memory, which `block_at` can then keep alive.
  Buffer share(Buffer memory);
  /// The shared memory that holds `data`, if any does.
  std::shared_ptr<Buffer> block_at(const void* data) const;
  /// Keeps what the messages of an abandoned sum may still touch, until the job ends.
  void keep(std::shared_ptr<void> remains) { remains_.push_back(std::move(remains)); }

 private:
  /// An operation is taken from `start` to `wait`, however early it finishes. So the same calls
  /// always use the same slots, and find their memory there.
  struct Slot {
    /// The memory from `allocate` that holds the elements, if any does.
    std::shared_ptr<Buffer> block;
    /// Else they are in `copy`, and go back to `original` in the end.
    Buffer copy;
    std::span<std::byte> original;
    std::unique_ptr<Operation> operation;
    bool taken = false;
  };

  void run_to_end(Operation& operation);
  void check(const Call& call, const void* data) const;
  Slot& take_slot(Call call, Elements elements);
  Request launch(Slot& slot, void* data);
  Slot& free_slot();

  std::unique_ptr<Job> job_;
  bool one_host_;
  CommunicatorOptions options_;
  Status status_;
  /// The last sequence number that was given out.
  std::uint64_t numbered_ = 0;
  std::vector<Slot> slots_;
  std::vector<std::shared_ptr<void>> remains_;
  std::vector<std::weak_ptr<Buffer>> blocks_;
  std::vector<std::string> notices_;
  bool finalized_ = false;
};

}  // namespace lockstep::collectives

/// The public handle's private side.
class lockstep::Communicator::Impl : public collectives::Engine {
 public:
  using Engine::Engine;
  static Engine& of(Communicator& communicator) { return *communicator.impl_; }
};
