// One rank of a job that goes wrong in step 7: faulty_ranks FAULT CULPRIT|all [FILE].
#include <chrono>
#include <csignal>
#include <exception>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace {

using namespace lockstep;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void misbehave(Communicator& world, const std::string& fault) {
  // Longer than any deadline that the timeout sets.
  const Clock::time_point end = Clock::now() + 6s;
  if (fault == "stall") std::this_thread::sleep_for(1h);
  if (fault == "stop" && std::raise(SIGSTOP) != 0) throw Error("cannot stop.");
  if ((fault == "die" || fault == "hang-up") && std::raise(SIGKILL) != 0)
    throw Error("cannot die.");
  if (fault == "barrier") world.barrier();
  while ((fault == "compute" || fault == "ponder") && Clock::now() < end) {
  }
  while (fault == "trickle" && Clock::now() < end) {
    std::this_thread::sleep_for(50ms);
    world.keep_alive();
  }
}

void train(Communicator& world, const std::vector<std::string>& arguments) {
  const std::string& fault = arguments.at(1);
  const bool culprit = arguments.at(2) == "all" || arguments[2] == std::to_string(world.rank());
  std::vector<float> gradients(50'000);
  for (std::int64_t step = 1; step <= 7 || fault == "cut"; ++step) {
    world.set_step(step);
    if (step == 7) world.configure({.timeout = 2s});
    if (step == 7 && fault == "ponder") world.configure({.heartbeat_timeout = 2s});
    if (step == 7 && culprit) misbehave(world, fault);
    // NCCL notices a dead rank at once, by its closed connections.
    if (step == 7 && fault == "hang-up") throw Error("the peer has hung up.");
    // Asks scripts/netns-cluster to cut a link.
    if (step == 7 && culprit && fault == "cut") std::ofstream(arguments.at(3)) << "now";
    world.all_reduce(gradients);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Communicator world = Communicator::world();
  try {
    train(world, {argv, argv + argc});
    world.finalize();
  } catch (const std::exception& error) {
    world.abort(ExitCode::failed, error.what());
  }
}
