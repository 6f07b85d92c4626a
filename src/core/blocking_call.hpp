// Almost any call of CUDA, its libraries or NCCL can block, and none has a timeout or can be
// interrupted. So each thread lists the call that it is in, and the stall monitor in
// collectives/activity.hpp ends the job if one does not return.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include <sys/types.h>

namespace lockstep {

/// The system's id of the calling thread.
pid_t this_thread_id();

/// Lists a call for as long as it exists. It allocates nothing, and calls may nest.
class BlockingCall {
 public:
  struct Info {
    /// It completes "blocked in ...".
    const char* name = nullptr;
    pid_t thread = 0;
    std::chrono::steady_clock::time_point since;

    bool operator==(const Info&) const = default;
  };
  struct List;

  /// `name` must last as long as the process.
  explicit BlockingCall(const char* name);
  ~BlockingCall();
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;

  /// The innermost call of each thread, if it began at least that long ago.
  static std::vector<Info> older_than(std::chrono::milliseconds age);
  /// Whether the process has ever made one.
  static bool any_made();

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
