// Ending a job early: so that the same command goes on with it, or because it has stalled.
#pragma once

#include <chrono>
#include <functional>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep {

/// Makes `run` print the message once and exit with code 75. All ranks throw it together, once
/// their work is saved.
class LOCKSTEP_API Stopped : public Error {
 public:
  using Error::Error;
};

/// While one exists, SIGHUP, SIGPIPE and a first SIGTERM or SIGINT do not end a process that `run`
/// owns, but are noted, as SIGUSR1 always is. `fit` holds them itself; hold them earlier to cover a
/// long start-up.
class LOCKSTEP_API HeldSignals {
 public:
  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  /// The signal that has asked this process to end, or 0. It costs no system call.
  int caught() const;
  /// Holds them no longer. If one has come, it takes its course now.
  void let_through();

 private:
  bool holding_ = true;
};

/// For a process that `run` does not own. While one exists, signals stop `fit` as they do under
/// `run`. Afterwards the process has its own handlers again, and gets any signal that no `fit` has
/// stopped for. Only one may exist at a time.
class LOCKSTEP_API BorrowedSignals {
 public:
  BorrowedSignals();
  ~BorrowedSignals();
  BorrowedSignals(const BorrowedSignals&) = delete;
  BorrowedSignals& operator=(const BorrowedSignals&) = delete;

 private:
  HeldSignals held_;
  bool borrows_;
};

/// As `run`, for a program that never pauses on purpose. The timeout holds from MPI's start on, and
/// the job also ends if a rank does nothing for that long outside `fit`. A `Strategy` sets its own.
LOCKSTEP_API int run_watched(int argc, char** argv, std::chrono::milliseconds timeout,
                             const std::function<void(Communicator&)>& body);

}  // namespace lockstep
