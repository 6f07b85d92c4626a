// The jobs of deadlines_test.cpp, on an emulated GPU whose calls can be made to block:
//
//   stuck_gpu MARK FAULT... -- ARGUMENT...
//
// The arguments are train_app's, or the name of a job below. Each rank in turn has a fault, such as
// "hang cudaFree 3" for the third call and all later ones, or "none". A fault writes the file MARK,
// and "mark" does nothing else. A call that hangs gets a timeout of a second, so that the rest of
// the job can have a long one. A job's call that has no deadline ends the process with code 3.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <dlfcn.h>
#include <mpi.h>

#include <lockstep/app/app.hpp>
#include <lockstep/app/runs.hpp>
#include <lockstep/lockstep.hpp>

#include "collectives/devices/routes.hpp"
#include "collectives/engine.hpp"
#include "core/blocking_call.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "cuda/cuda_device.hpp"
#include "emulator.hpp"

namespace {

using namespace lockstep;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Whether the calls of CUDA should have deadlines.
std::atomic<bool> in_job = true;
/// Whether this thread's calls of MPI should have them.
thread_local bool mpi_has_gpu_memory = false;

/// Returns the name under which this thread's call has a deadline, if it should have one.
const char* check_deadline(std::string_view call, bool expected) {
  const auto calls = BlockingCall::older_than(0ms);
  const auto own = std::ranges::find(calls, this_thread_id(), &BlockingCall::Info::thread);
  if ((own != calls.end()) == expected) return expected ? own->name : nullptr;
  std::cerr << call << (expected ? " has no deadline\n" : " has a deadline\n");
  std::_Exit(3);
}

/// CUDA spins while it waits, so the process does not look idle.
[[noreturn]] void spin() {
  for (;; std::this_thread::sleep_for(50ms)) {
    for (const auto end = Clock::now() + 4ms; Clock::now() < end;) {
    }
  }
}

class Fault {
 public:
  Fault(std::string mark, const std::string& text) : mark_(std::move(mark)) {
    std::istringstream(text) >> kind_ >> call_ >> first_;
  }

  void on_call(std::string_view call) {
    const char* const listed = check_deadline(call, in_job);
    // A call that hangs may hold the driver's lock, and so blocks the other threads too.
    if (hangs_) spin();
    if (call != call_ || ++count_ < first_) return;
    std::ofstream(mark_) << call;
    if (kind_ == "mark") return;
    if (kind_ == "freeze" && std::raise(SIGSTOP) != 0) std::abort();
    hangs_ = true;
    // Only the job's own timeout ends a "stay".
    if (kind_ == "stay") spin();
    const BlockingCall hasty(listed, {.timeout = 1s});
    if (kind_ == "open" && dlopen("libfifo.so", RTLD_LAZY) == nullptr) std::abort();
    spin();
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
std::unique_ptr<Device> open_gpu() {
  return cuda::make_device(0, Precision::fp32);
}

/// Rank 0 says that it is at work, until rank 1 has heard of it without reading any heartbeat.
void extend_blocked_rank(Communicator& world, const std::string& heard) {
  if (world.rank() == 0) {
    world.configure({.timeout = 1s});
    for (; !std::filesystem::exists(heard); std::this_thread::sleep_for(20ms)) world.keep_alive();
    return world.configure({});
  }
  collectives::StatusBoard& board = Communicator::Impl::of(world).job().board();
  while (!board.take_extension()) std::this_thread::sleep_for(20ms);
  std::ofstream(heard) << "heard";
}

/// The emulated GPU's memory is the host's, so any MPI can move it.
void all_reduce_directly(Communicator& world) {
  constexpr std::int64_t count = 1000;
  const auto device = open_gpu();
  const auto stream = device->make_stream();
  const auto route = collectives::make_direct_collectives(world, *device);
  const Buffer memory = route->allocate(count * sizeof(float));
  std::fill_n(memory.as<float>(), count, 1.5F);
  mpi_has_gpu_memory = true;
  route->start({memory.data(), count, DType::f32}, {}, *stream);
  // These calls advance the same messages.
  Communicator::Impl::of(world).job().transport().progress();
  world.broadcast_text("text");
  route->join(*stream);
  mpi_has_gpu_memory = false;
  if (memory.as<float>()[count - 1] != 3) fail("the sum is wrong");
}

/// Rank 1 throws, and a destructor then blocks. Rank 0 times out first.
void throw_on_rank_1(Communicator& world, const std::string& mark) {
  if (world.rank() == 1) {
    const auto device = open_gpu();
    const auto stream = device->make_stream();
    device->allocate(std::size_t{1} << 40U);
  }
  while (!std::filesystem::exists(mark)) std::this_thread::sleep_for(20ms);
  world.configure({.timeout = 1s});
  world.barrier();
}

/// Uses a LocalPredictor on a rank's own thread.
void predict_beside_job(Communicator& /*world*/, const std::string& folder) {
  in_job = false;
  LocalPredictor predictor = app::load_run(folder, {.device = DeviceKind::cuda});
  std::vector<float> logits(2);
  predictor.predict(std::vector{0.5F, 0.25F}, logits);
  predictor = app::load_run(folder, {.device = DeviceKind::cuda});
}

template <auto real>
int forward_to(auto... arguments) {
  if (mpi_has_gpu_memory) check_deadline(function_name<real>().data(), true);
  return real(arguments...);
}

}  // namespace

// These take the place of MPI's own, through its profiling interface.
// NOLINTBEGIN(readability-*): the names are MPI's
int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  return forward_to<PMPI_Isend>(data, count, type, to, tag, ranks, request);
}
int MPI_Irecv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  return forward_to<PMPI_Irecv>(data, count, type, from, tag, ranks, request);
}
int MPI_Test(MPI_Request* request, int* ended, MPI_Status* status) {
  return forward_to<PMPI_Test>(request, ended, status);
}
int MPI_Iprobe(int from, int tag, MPI_Comm ranks, int* found, MPI_Status* status) {
  return forward_to<PMPI_Iprobe>(from, tag, ranks, found, status);
}
// NOLINTEND(readability-*)

int main(int argc, char** argv) {
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const std::string mark = argv[1];
  Fault fault(mark, argv[2 + number_in_environment("OMPI_COMM_WORLD_RANK").value_or(0)]);
  emulator::machine().on_call = [&](std::string_view call) { fault.on_call(call); };

  const std::string_view job = dashes[1];
  if (job == "busy-rank")
    return run(argc, argv, [&](Communicator& world) { extend_blocked_rank(world, mark); });
  if (job == "direct") return run(argc, argv, all_reduce_directly);
  if (job == "throw")
    return run(argc, argv, [&](Communicator& world) { throw_on_rank_1(world, mark); });
  if (job == "threads") {
    // Rank 0 has gone on to the job's end.
    run_on_threads(2, [](Communicator& world) {
      if (world.rank() == 1) open_gpu()->allocate(4);
    });
  } else if (job == "predictor") {
    run_on_threads(1, [&](Communicator& world) { predict_beside_job(world, dashes[2]); });
  } else if (job == "find-gpu") {
    run_on_threads(1, [](Communicator& world) {
      const Strategy strategy(world, {.communicator = {.timeout = 1s}});
    });
  } else {
    *dashes = argv[0];
    return app::main(static_cast<int>(argv + argc - dashes), dashes);
  }
}
