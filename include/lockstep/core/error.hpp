#pragma once

#include <stdexcept>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// A failure while running. Its message gives the cause and, where there is one, the remedy.
class LOCKSTEP_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A failure that the user's options, files or model caused.
class LOCKSTEP_API InputError : public Error {
 public:
  using Error::Error;
};

/// What a job's processes exit with.
enum class ExitCode {
  finished = 0,
  failed = 1,
  bad_input = 2,
  /// Stopped early with a checkpoint. It is EX_TEMPFAIL, which asks for another try.
  stopped = 75,
};

}  // namespace lockstep
