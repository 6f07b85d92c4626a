// The jobs of deadlines_test.cpp, on an emulated GPU whose calls can be made to block:
//
//   stuck_gpu MARK FAULT... -- ARGUMENT...
//
// The arguments are train_app's, or the name of a job below. Each rank in turn has a fault, such as
// "hang cudaFree 3" for the third call and all later ones, or "none". A fault writes the file MARK,
// and "mark" does nothing else. Any call that has no deadline ends the process with code 3.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/lockstep.hpp>

#include "collectives/activity.hpp"
#include "core/blocking_call.hpp"
#include "core/system.hpp"
#include "cuda/cuda_device.hpp"
#include "emulator.hpp"

namespace {

using namespace lockstep;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Longer than a timeout of a second, with the margin and the polls of the stall monitor.
constexpr auto long_time = 6000ms;

void repeat_for(Clock::duration time, const auto& work) {
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
    work();
    std::this_thread::sleep_for(50ms);
  }
}

/// CUDA spins while it waits, so the process does not look idle.
void spin() {
  for (const auto end = Clock::now() + 4ms; Clock::now() < end;) {
  }
}

void read_some() {
  std::vector<char> bytes(1 << 16);
  std::ifstream("/dev/zero").read(bytes.data(), std::ssize(bytes));
}

class Fault {
 public:
  Fault(std::string mark, const std::string& text) : mark_(std::move(mark)) {
    std::istringstream(text) >> kind_ >> call_ >> first_;
  }

  void on_call(std::string_view call) {
    const auto calls = BlockingCall::older_than(0ms);
    if (std::ranges::count(calls, this_thread_id(), &BlockingCall::Info::thread) == 0) {
      std::cerr << call << " has no deadline\n";
      std::_Exit(3);
    }
    // A call that hangs may hold the driver's lock, and so blocks the other threads too.
    if (hangs_) repeat_for(1h, spin);
    if (call != call_) return;
    const int earlier = ++count_ - first_;
    if (earlier < 0) return;
    std::ofstream(mark_) << call;
    hangs_ = kind_ == "hang";
    if (hangs_) repeat_for(1h, spin);
    if (kind_ == "freeze" && std::raise(SIGSTOP) != 0) std::abort();
    if (kind_ == "load" && earlier == 0) repeat_for(long_time, read_some);
    if (kind_ == "dawdle" && earlier < 8) repeat_for(long_time / 8, spin);
  }

 private:
  std::string mark_;
  std::string kind_;
  std::string call_;
  int first_ = 1;
  std::atomic<int> count_ = 0;
  std::atomic<bool> hangs_ = false;
};

/// This reference also makes the linker take the emulated back end, and not the real one.
void use_gpu() {
  cuda::make_device(0, Precision::fp32)->allocate(4);
}

/// Rank 0 works for long and says so, while the others wait for it inside a call.
void wait_for_busy_rank(Communicator& world) {
  use_gpu();
  world.barrier();
  world.configure({.timeout = 1s});
  if (world.rank() == 0) {
    repeat_for(long_time, [&] { world.keep_alive(); });
  } else {
    const BlockingCall call("a wait for rank 0");
    repeat_for(long_time, spin);
  }
  world.configure({});
}

/// Rank 1 uses its GPU, while rank 0 has gone on to the job's end.
void use_gpu_on_rank_1(Communicator& world) {
  if (world.rank() == 0) return;
  world.configure({.timeout = 1s});
  use_gpu();
}

}  // namespace

int main(int argc, char** argv) {
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  Fault fault(argv[1], argv[2 + number_in_environment("OMPI_COMM_WORLD_RANK").value_or(0)]);
  emulator::machine().on_call = [&](std::string_view call) { fault.on_call(call); };

  const std::string_view job = dashes[1];
  if (job == "busy-rank") return run(argc, argv, wait_for_busy_rank);
  if (job == "threads") {
    run_on_threads(2, use_gpu_on_rank_1);
  } else if (job == "no-job") {
    collectives::StallMonitor::watch_outside_jobs(1s);
    use_gpu();
  } else {
    *dashes = argv[0];
    return app::main(static_cast<int>(argv + argc - dashes), dashes);
  }
}
