#include "core/blocking_call.hpp"

#include <algorithm>
#include <exception>
#include <mutex>

#include <pthread.h>
#include <unistd.h>

#include "core/fail.hpp"

namespace lockstep {

struct BlockingCall::List {
  std::mutex mutex;
  /// The calls are linked through themselves, the latest first.
  BlockingCall* latest = nullptr;
  /// Their exceptions own them. The latest is last.
  std::vector<std::weak_ptr<const ThrownError>> errors;
};

namespace {

constinit BlockingCall::List* shared_calls = nullptr;

/// An exception that keeps its entry in the list alive.
template <class Base>
struct Thrown final : Base {
  explicit Thrown(std::shared_ptr<const BlockingCall::ThrownError> error)
      : Base(error->message), entry(std::move(error)) {}
  std::shared_ptr<const BlockingCall::ThrownError> entry;
};

}  // namespace

void throw_error(ExitCode code, const std::string& message) {
  const auto error =
      std::make_shared<const BlockingCall::ThrownError>(BlockingCall::ThrownError{code, message});
  {
    BlockingCall::List& list = BlockingCall::list();
    const std::lock_guard lock(list.mutex);
    std::erase_if(list.errors, [](const auto& earlier) { return earlier.expired(); });
    list.errors.emplace_back(error);
  }
  if (code == ExitCode::bad_input) throw Thrown<InputError>(error);
  throw Thrown<Error>(error);
}

pid_t this_thread_id() {
  thread_local const pid_t id = gettid();
  return id;
}

BlockingCall::BlockingCall(const char* name, const CallLimits& limits)
    : info_{.name = name,
            .thread = this_thread_id(),
            .since = std::chrono::steady_clock::now(),
            .limits = limits,
            .unwinding = std::uncaught_exceptions() > 0} {
  if (clockid_t clock{};
      limits.compile_time.count() > 0 && pthread_getcpuclockid(pthread_self(), &clock) == 0) {
    info_.clock = clock;
  }
  const std::lock_guard lock(list().mutex);
  next_ = std::exchange(list().latest, this);
  for (const BlockingCall* outer = next_; outer != nullptr; outer = outer->next_) {
    if (outer->info_.thread != info_.thread) continue;
    info_.limits.timeout = std::min(limits.timeout, outer->info_.limits.timeout);
    info_.limits.in_job = limits.in_job && outer->info_.limits.in_job;
    break;
  }
}

BlockingCall::~BlockingCall() {
  const std::lock_guard lock(list().mutex);
  BlockingCall** link = &list().latest;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

std::vector<BlockingCall::Info> BlockingCall::older_than(std::chrono::milliseconds age) {
  const std::lock_guard lock(list().mutex);
  const auto now = std::chrono::steady_clock::now();
  std::vector<Info> found;
  for (const BlockingCall* call = list().latest; call != nullptr; call = call->next_) {
    const BlockingCall* innermost = list().latest;
    while (innermost->info_.thread != call->info_.thread) innermost = innermost->next_;
    const Info& info = call->info_;
    if (call == innermost && info.limits.in_job && now - info.since >= age) found.push_back(info);
  }
  return found;
}

std::shared_ptr<const BlockingCall::ThrownError> BlockingCall::latest_error() {
  const std::lock_guard lock(list().mutex);
  for (auto entry = list().errors.rbegin(); entry != list().errors.rend(); ++entry) {
    if (auto error = entry->lock()) return error;
  }
  return nullptr;
}

BlockingCall::List& BlockingCall::list() {
  if (shared_calls != nullptr) return *shared_calls;
  // It is never destroyed, since calls may come while the program exits.
  static auto* const own = new List;
  return *own;
}

void BlockingCall::use_list(List& shared) {
  shared_calls = &shared;
}

}  // namespace lockstep
