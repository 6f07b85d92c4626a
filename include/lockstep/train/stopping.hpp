// Ending a job early, so that the same command goes on with it.
#pragma once

#include <lockstep/core/api.hpp>
#include <lockstep/core/error.hpp>

namespace lockstep {

/// Makes `run` print the message once and exit with code 75. All ranks throw it together, once
/// their work is saved.
class LOCKSTEP_API Stopped : public Error {
 public:
  using Error::Error;
};

/// While one exists, SIGTERM and a first SIGINT do not end a process that `run` owns, but are
/// noted, as SIGUSR1 always is. `fit` holds them itself; hold them earlier to cover a long
/// start-up.
class LOCKSTEP_API HeldSignals {
 public:
  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  /// The signal that has asked this process to end, or 0. It costs no system call.
  int caught() const;
  /// Holds them no longer. If a SIGTERM or SIGINT has come, it takes its course now.
  void let_through();

 private:
  bool holding_ = true;
};

}  // namespace lockstep
