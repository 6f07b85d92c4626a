// The deadlines of blocking calls. The time is simulated, so the machine's speed does not matter.
#include <chrono>
#include <ctime>
#include <fstream>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "collectives/activity.hpp"
#include "core/fail.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;
using collectives::CallTimer;

BlockingCall::Info innermost_call() {
  const std::vector<BlockingCall::Info> calls = BlockingCall::older_than(0ms);
  REQUIRE(calls.size() == 1);
  return calls[0];
}

void use_processor() {
  const auto used = [] {
    timespec time{};
    if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) != 0) fail("there is no processor clock");
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  for (const auto end = used() + 25ms; used() < end;) {
  }
}

void read_a_file() {
  std::vector<char> bytes(1 << 16);
  std::ifstream("/dev/zero").read(bytes.data(), std::ssize(bytes));
}

struct TimedCall {
  /// For how many seconds the other ranks were told to go on waiting.
  int compiling = 0;
  /// The second in which it became overdue, or 0.
  int overdue = 0;
  bool operator==(const TimedCall&) const = default;
};

/// Times this thread's call for 12 s, in a job with a timeout of 3 s. It does `work` each second.
TimedCall time_call(const std::function<void()>& work, int extensions = 0) {
  collectives::StatusBoard board;
  board.set_timeout(3s);
  BlockingCall::Info call = innermost_call();
  call.since = std::chrono::steady_clock::now() + 1h;
  CallTimer timer(call, board);
  // The jump to the simulated time is no part of the call.
  timer.poll(true, call.since);
  TimedCall timed;
  for (int second = 1; second <= 12 && timed.overdue == 0; ++second) {
    work();
    const auto state = timer.poll(second <= extensions, call.since + std::chrono::seconds(second));
    if (state == CallTimer::State::compiling) ++timed.compiling;
    if (state == CallTimer::State::overdue) timed.overdue = second;
  }
  return timed;
}

TEST_CASE("a call that spins becomes overdue, unless it reads files or is extended") {
  const BlockingCall call("a wait");
  CHECK(time_call(use_processor) == TimedCall{0, 6});
  CHECK(time_call(read_a_file) == TimedCall{0, 0});
  CHECK(time_call(use_processor, 4) == TimedCall{0, 10});
}

TEST_CASE("processor time extends a call that may compile, up to its cap") {
  {
    const BlockingCall call("a preparation", may_compile);
    CHECK(time_call(use_processor) == TimedCall{12, 0});
    CHECK(time_call([] {}) == TimedCall{0, 6});
    const BlockingCall within("a wait");
    CHECK(time_call(use_processor) == TimedCall{0, 6});
  }
  const BlockingCall capped("a preparation", {.compile_time = 4500ms});
  CHECK(time_call(use_processor) == TimedCall{4, 10});
}

TEST_CASE("a call's own timeout holds where it is shorter, also within the call") {
  const auto [own, overdue] = GENERATE(std::pair(1s, 4), std::pair(20s, 6));
  const BlockingCall call("a closing", {.timeout = own});
  const BlockingCall within("a wait");
  CHECK(time_call([] {}) == TimedCall{0, overdue});
}

TEST_CASE("a call outside any job hides only the calls of its own thread") {
  const BlockingCall outside("a predictor", {.in_job = false});
  const BlockingCall within("a wait");
  CHECK(BlockingCall::older_than(0ms).empty());
  std::size_t listed = 0;
  std::thread([&] {
    const BlockingCall other("a wait");
    listed = BlockingCall::older_than(0ms).size();
  }).join();
  CHECK(listed == 1);
}

TEST_CASE("a destructor that blocks does not hide the error that it cleans up after") {
  struct Blocks {
    ~Blocks() {
      try {
        fail("a later error.");
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): as a destructor must
      }
      collectives::StatusBoard board;
      board.post({});
      const BlockingCall call("cudaFree");
      std::this_thread::sleep_for(210ms);
      found = board.unreported_error();
    }
    std::optional<collectives::Failure>& found;
  };
  const auto found_after = [](const std::function<void()>& work) {
    std::optional<collectives::Failure> found;
    try {
      const Blocks blocks{found};
      work();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `found` has it
    }
    return found.value_or(collectives::Failure{});
  };
  const collectives::Failure first = found_after([] { reject("too little memory."); });
  CHECK(first.code == ExitCode::bad_input);
  CHECK_THAT(first.text, Catch::StartsWith("too little memory.\n") && mentions("in cudaFree"));
  CHECK_THAT(found_after([] { throw std::bad_alloc(); }).text, mentions("is not Lockstep's"));
  CHECK(found_after([] {}).cause == collectives::Cause::none);
}

}  // namespace
}  // namespace lockstep::test
