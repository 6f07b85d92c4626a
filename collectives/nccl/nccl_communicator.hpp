#pragma once

#include <span>
#include <string_view>

#include "collectives/engine.hpp"
#include "device/device.hpp"

struct ncclComm;

namespace lockstep::collectives {

/// A rank's NCCL communicator, and the only code that calls NCCL. No call waits without a deadline,
/// and one that fails ends the job.
class NcclCommunicator {
 public:
  struct Message {
    int peer = 0;
    Elements elements;
  };

  /// The error for any use after `close` or `abort`.
  static constexpr std::string_view shut_down =
      "NCCL was shut down after an earlier error. Start the job anew.";

  /// All ranks construct one together.
  explicit NcclCommunicator(Communicator& communicator);
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator();

  /// Enqueues an all-reduce in place.
  void all_reduce(Elements elements, Stream& stream);
  /// Enqueues sends and receives of one type, at least one in all, as one NCCL group.
  void exchange(std::span<const Message> sends, std::span<const Message> receives, Stream& stream);
  /// Blocks until an event that may come after NCCL's work.
  void wait(Event& event);

  // These two wait until every graph that has captured a call is destroyed.

  /// Waits for the enqueued work and the other ranks, up to the timeout. No other call may follow.
  void close() noexcept;
  /// Ends the enqueued work, though it may wait for the host's other ranks. No call may follow.
  void abort() noexcept;

 private:
  explicit NcclCommunicator(Engine& engine) : engine_(engine) {}

  ncclComm* handle() const;
  void check(int result, std::string_view what) const;
  void await_call(int result, std::string_view what);
  bool busy(std::string_view what);

  Engine& engine_;
  ncclComm* handle_ = nullptr;
};

}  // namespace lockstep::collectives
