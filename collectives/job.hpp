// What the collectives need from below: a transport that moves bytes between ranks, memory that the
// ranks of a host share, and a way to end the job. MPI and threads each implement them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/failure.hpp"

namespace lockstep::collectives {

/// Carries one message at a time, and is used again once that is done. Messages between two ranks
/// with one tag arrive in the order sent; those with different tags do not wait for each other.
class Transfer {
 public:
  /// A value of `from` that accepts a message of any rank, as MPI_ANY_SOURCE does.
  static constexpr int anyone = -1;

  Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  virtual ~Transfer() = default;

  /// Starts to send `bytes`, which must not change until it is done.
  virtual void send(int to, std::uint64_t tag, std::span<const std::byte> bytes) = 0;
  /// Starts to receive a message that fits in `bytes`.
  virtual void receive(int from, std::uint64_t tag, std::span<std::byte> bytes) = 0;
  /// Advances the message, and says whether it has ended. Of several receives with one peer and
  /// tag, only the oldest may be asked.
  virtual bool done() = 0;
};

/// One rank's connection to all others. It knows nothing of collectives, and never blocks.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Such as "MPI".
  virtual std::string_view name() const = 0;
  /// An idle transfer, which must not outlive the transport.
  virtual std::unique_ptr<Transfer> make_transfer() = 0;
  /// Whether a message may lie in a GPU's memory.
  virtual bool reaches_gpus() const { return false; }
  /// Says that messages will lie there. Any call may then wait for the GPU, and needs a deadline.
  virtual void expect_gpu_memory() {}
  /// Drives the transport while this rank waits for something else, since peers may depend on it.
  virtual void progress() {}
};

/// The communication library's own all-reduce, such as MPI_Iallreduce. All ranks start theirs in
/// the same order.
class NativeAllReduce {
 public:
  virtual ~NativeAllReduce() = default;
  /// Starts to sum fewer than 2^31 elements of 4 or 8 bytes, in place.
  virtual void start(Elements elements) = 0;
  /// Advances the all-reduce, and says whether it has ended.
  virtual bool done() = 0;
};

/// Gives the ranks of one host memory that they all reach.
class SharedMemory {
 public:
  virtual ~SharedMemory() = default;
  /// How many bytes may still be mapped.
  virtual std::size_t room() const = 0;
  /// Maps the same zeroed bytes for all ranks of the host, which call it together. It returns an
  /// empty buffer on failure. Each rank may free its mapping at any time.
  virtual Buffer map(std::size_t bytes, std::chrono::milliseconds timeout) = 0;
  /// Backs a part of a mapping with memory before its first use, and says whether there was enough.
  virtual bool commit(std::span<std::byte> part) = 0;
};

/// The network that carries one rank's messages to other hosts.
struct Fabric {
  /// Such as "TCP" or "InfiniBand (UCX)". It is empty if no message leaves the host.
  std::string name;
  /// Whether the adapter moves the bytes, and not a core.
  bool is_rdma = false;
  /// If the host has a faster network that lies idle, this says so, and how to use it.
  std::string warning;
};

/// One rank's view of how the ranks were launched, reach each other, and end: as MPI processes or
/// as threads.
class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual int rank() const = 0;
  /// The host name of every rank.
  virtual const std::vector<std::string>& hosts() const = 0;
  virtual Transport& transport() = 0;
  virtual Fabric fabric() const { return {}; }
  virtual SharedMemory& shared_memory() = 0;
  /// Returns null if the job's library has no all-reduce.
  virtual std::unique_ptr<NativeAllReduce> make_native_all_reduce() { return nullptr; }
  /// Whether other threads than the caller's may use the transport.
  virtual bool allows_threads() const { return true; }
  /// The board on which this rank posts its status.
  virtual StatusBoard& board() = 0;

  /// How late a rank may come to a collective, because of the work of a program that embeds us.
  virtual std::chrono::milliseconds lateness() const { return {}; }
  /// Whether a rank has just reported leaving the job. From then on, `lateness` is zero.
  virtual bool poll_leave_notice() { return false; }
  /// Restarts the timeouts of the other ranks, also of those whose own thread is blocked.
  virtual void extend_waits() {}

  /// Throws if another rank has failed. Processes need not ask, since the launcher ends them.
  virtual void throw_if_failed() {}
  /// Ends the job on all ranks, with one message however many ranks call it.
  [[noreturn]] virtual void abort(const Failure& failure) = 0;
  /// Leaves a job whose ranks have all passed their last collective.
  virtual void leave(std::chrono::milliseconds /*timeout*/) {}
};

/// The name of the host that this process runs on.
std::string host_name();

}  // namespace lockstep::collectives
