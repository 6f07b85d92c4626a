#include "core/blocking_call.hpp"

#include <mutex>

#include <unistd.h>

namespace lockstep {

/// It is linked through the calls themselves, the latest first.
struct BlockingCall::List {
  std::mutex mutex;
  BlockingCall* latest = nullptr;
  bool any_made = false;
};

namespace {

constinit BlockingCall::List own_calls;
constinit BlockingCall::List* listed_calls = &own_calls;

}  // namespace

pid_t this_thread_id() {
  thread_local const pid_t id = gettid();
  return id;
}

BlockingCall::BlockingCall(const char* name)
    : info_{name, this_thread_id(), std::chrono::steady_clock::now()} {
  const std::lock_guard lock(list().mutex);
  next_ = std::exchange(list().latest, this);
  list().any_made = true;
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
    if (call == innermost && now - call->info_.since >= age) found.push_back(call->info_);
  }
  return found;
}

bool BlockingCall::any_made() {
  const std::lock_guard lock(list().mutex);
  return list().any_made;
}

BlockingCall::List& BlockingCall::list() {
  return *listed_calls;
}

void BlockingCall::use_list(List& shared) {
  listed_calls = &shared;
}

}  // namespace lockstep
