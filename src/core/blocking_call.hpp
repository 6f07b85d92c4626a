// Almost any call of CUDA, its libraries or NCCL can block, and none has a timeout or can be
// interrupted. So each thread lists the call that it is in, and the stall monitor in
// collectives/activity.hpp ends the job if one does not return.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sys/types.h>

#include <lockstep/core/error.hpp>

namespace lockstep {

/// The system's id of the calling thread.
pid_t this_thread_id();

/// Where a call's deadline differs from its job's timeout.
struct CallLimits {
  /// It holds where it is shorter than the job's timeout, also for the calls within this one.
  std::chrono::milliseconds timeout = std::chrono::milliseconds::max();
  /// For this long, the thread's processor time counts as progress. That does not hold for the
  /// calls within this one, since CUDA spins while it waits.
  std::chrono::milliseconds compile_time{};
  /// If it is false, neither this call nor those within it have any deadline.
  bool in_job = true;

  bool operator==(const CallLimits&) const = default;
};

/// For a call that may compile PTX or cuDNN's kernels, which can take tens of minutes.
inline constexpr CallLimits may_compile{.compile_time = std::chrono::hours(1)};

/// Lists a call for as long as it exists. It allocates nothing, and calls may nest.
class BlockingCall {
 public:
  struct Info {
    /// It completes "blocked in ...".
    const char* name = nullptr;
    pid_t thread = 0;
    std::chrono::steady_clock::time_point since;
    CallLimits limits;
    /// The thread's processor clock, if the call may compile.
    std::optional<clockid_t> clock;
    /// Whether a destructor makes the call while an exception is on its way to a handler.
    bool unwinding = false;

    bool operator==(const Info&) const = default;
  };
  struct ThrownError {
    ExitCode code = ExitCode::failed;
    std::string message;
  };
  struct List;

  /// `name` must last as long as the process.
  explicit BlockingCall(const char* name, const CallLimits& limits = {});
  ~BlockingCall();
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;

  /// The innermost call of each thread, if it is in a job and began at least that long ago.
  static std::vector<Info> older_than(std::chrono::milliseconds age);
  /// The latest error of `fail` or `reject` whose exception still exists, or null. C++ itself shows
  /// an exception only to its handler, which a blocked destructor keeps it from reaching.
  static std::shared_ptr<const ThrownError> latest_error();

  /// A module has its own copy of this code, and so must be given the library's list. That must
  /// come before its first call.
  static List& list();
  static void use_list(List& shared);

 private:
  Info info_;
  BlockingCall* next_ = nullptr;
};

/// The name of a function, as a C string. The compilers end their own name for this template with
/// "= cudaFree]" or "= &cudaFree]".
template <auto function>
constexpr auto function_name() {
  std::string_view text = __PRETTY_FUNCTION__;
  text = text.substr(0, text.find_last_not_of(")]") + 1);
  text = text.substr(text.find_last_of(" &") + 1);
  std::array<char, 48> name{};
  for (std::size_t index = 0; index < text.size() && index + 1 < name.size(); ++index) {
    name[index] = text[index];
  }
  return name;
}

/// Calls a vendor's function as a BlockingCall of that name, as in `watched<cudaFree>(data)`.
template <auto function, class... Arguments>
auto watched(Arguments&&... arguments) {
  static constexpr auto name = function_name<function>();
  const BlockingCall call(name.data());
  return function(std::forward<Arguments>(arguments)...);
}

}  // namespace lockstep
