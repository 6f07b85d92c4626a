#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "collectives/status.hpp"
#include "collectives/transport.hpp"

namespace lockstep::collectives {

/// The all-reduce of the library beneath a job. All ranks start theirs in the same order.
class LibrarySum {
 public:
  virtual ~LibrarySum() = default;
  /// Starts to sum fewer than 2^31 elements of 4 or 8 bytes, in place.
  virtual void start(Elements elements) = 0;
  /// Advances the sum, and says whether it has ended.
  virtual bool done() = 0;
};

/// Gives the ranks of one host memory that they all reach.
class SharedMemory {
 public:
  virtual ~SharedMemory() = default;
  /// How many bytes may still be mapped.
  virtual std::size_t room() const = 0;
  /// The same zeroed bytes for all ranks of the host, which call it together, or nothing if it
  /// fails. Each rank frees its view when it likes.
  virtual Buffer map(std::size_t bytes, std::chrono::milliseconds timeout) = 0;
  /// Backs a part of a mapping with memory before its first use, and says whether there was enough.
  virtual bool commit(std::span<std::byte> part) = 0;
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
  virtual SharedMemory& shared_memory() = 0;
  /// An idle one, or null if there is no such library.
  virtual std::unique_ptr<LibrarySum> make_library_sum() { return nullptr; }
  /// Whether other threads than the caller's may use the transport.
  virtual bool allows_threads() const { return true; }
  /// Where this rank posts how far it has come.
  virtual StatusBoard& board() = 0;

  /// How long a host program's own work may keep a rank from a collective.
  virtual std::chrono::milliseconds lateness() const { return {}; }
  /// Whether word has just come that a rank has let go of the job. After that, none is only late.
  virtual bool hears_farewell() { return false; }

  /// Throws if another rank has failed. Processes need not ask, since the launcher ends them.
  virtual void throw_if_failed() {}
  /// Ends the job on all ranks, with one message for all that complain.
  [[noreturn]] virtual void abort(const Complaint& complaint) = 0;
  /// Leaves a job whose ranks have all passed their last collective.
  virtual void leave(std::chrono::milliseconds /*timeout*/) {}
};

}  // namespace lockstep::collectives
