#pragma once

#include <string>
#include <utility>

#include <fmt/core.h>

#include <lockstep/core/error.hpp>

namespace lockstep {

/// Throws an InputError for `bad_input`, and otherwise an Error. `BlockingCall::latest_error` has
/// it for as long as the exception exists.
[[noreturn]] void throw_error(ExitCode code, const std::string& message);

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw_error(ExitCode::failed, fmt::format(message, std::forward<Args>(args)...));
}

/// Throws an InputError with a formatted message.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> message, Args&&... args) {
  throw_error(ExitCode::bad_input, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace lockstep
