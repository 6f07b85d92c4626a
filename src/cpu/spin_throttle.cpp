// After a parallel region, each of libgomp's threads spins 300,000 times before it sleeps. On free
// cores that is fastest. On busy ones a thread spins through the time slice that its partner needs,
// and every region costs milliseconds.
//
// libgomp reads OMP_WAIT_POLICY before any of our code runs, so a library cannot set it. But its
// manual promises only 100 spins while there are more OpenMP threads than processors. So while the
// cores are busy, we keep a team of sleeping threads that makes this true.
#include "cpu/spin_throttle.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

#include <omp.h>
#include <pthread.h>

namespace lockstep::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto between_checks = 50ms;
/// The cores count as busy once a thread waits for one during this share of the time.
constexpr double busy_share = 0.25;
/// How long the cores count as busy after that.
constexpr auto throttle_for = 2s;
/// Many small jobs on a large host must not use up the user's limit of processes.
constexpr int most_sleepers_a_thread = 32;

// OpenMP counts threads by process, so this state is the process's too.
std::atomic<Clock::time_point> throttled_until;
std::atomic<int> sleepers = 0;

/// The share of the time since this thread's last call in which it was ready, but had no core.
double share_without_a_core() {
  thread_local std::int64_t waited_before = 0;
  thread_local Clock::time_point asked_before;
  const auto close = [](std::FILE* file) { static_cast<void>(std::fclose(file)); };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      std::fopen("/proc/thread-self/schedstat", "re"), close);
  std::int64_t waited = 0;
  if (!file || std::fscanf(file.get(), "%*s %" SCNd64, &waited) != 1) return 0;
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double, std::nano> passed = now - std::exchange(asked_before, now);
  return static_cast<double>(waited - std::exchange(waited_before, waited)) / passed.count();
}

/// The team ends with the thread that runs this.
void* sleep_as_a_team(void* /*unused*/) {
#pragma omp parallel num_threads(sleepers + 1)
  {
#pragma omp master
    while (Clock::now() < throttled_until.load()) {
      std::this_thread::sleep_until(throttled_until.load());
    }
  }
  sleepers = 0;
  return nullptr;
}

void throttle(Threads threads) {
  throttled_until = Clock::now() + throttle_for;
  const int needed = omp_get_num_procs() + 1 - threads.count();
  if (needed <= 0 || needed > most_sleepers_a_thread * threads.count()) return;
  if (int none = 0; !sleepers.compare_exchange_strong(none, needed)) return;
  // Unlike std::thread, this neither throws nor calls operator new in the midst of a step.
  if (pthread_t leader{}; pthread_create(&leader, nullptr, sleep_as_a_team, nullptr) == 0) {
    static_cast<void>(pthread_detach(leader));  // It fails only for a thread that is not joinable.
  } else {
    sleepers = 0;
  }
}

}  // namespace

void throttle_spinning(Threads threads) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  static const bool user_chose = std::getenv("OMP_WAIT_POLICY") || std::getenv("GOMP_SPINCOUNT");
  thread_local Clock::time_point next_check;
  if (threads.count() == 1 || user_chose || Clock::now() < next_check || omp_in_parallel()) return;
  double worst = 0;
#pragma omp parallel num_threads(threads.count()) reduction(max : worst)
  worst = share_without_a_core();
  if (worst > busy_share) throttle(threads);
  next_check = Clock::now() + between_checks;
}

}  // namespace lockstep::cpu
