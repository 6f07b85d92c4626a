// One rank of the jobs that mpi_test.cpp launches: rank_program SCENARIO [CULPRIT].
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <map>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/device_rig.hpp"
#include "collectives/devices/routes.hpp"
#include "collectives/exercises.hpp"
#include "collectives/trials.hpp"

namespace {

using namespace lockstep;
using namespace std::chrono_literals;

/// How often this thread has called operator new.
thread_local std::int64_t allocations = 0;

void correct(Communicator& world, bool /*culprit*/) {
  for (const std::int64_t count : {0, 1, 2, 4, 7, 1000, 300'001}) {
    test::exercise_each_collective(world, count);
  }
  test::exercise_overlap(world, 200'003);
  test::exercise_texts(world);
  world.configure({.segment_bytes = 16});
  test::exercise_each_collective(world, 211);
  test::exercise_overlap(world, 211);
  for (const Collective collective :
       {Collective::mpi, Collective::ring, Collective::shared, Collective::automatic}) {
    test::run_trial(world, collective, static_cast<std::uint32_t>(world.size()), 25);
  }
  if (world.rank() == 0) std::cout << world.size() << " ranks, " << world.description() << '\n';
}

/// Sums `count` bytes from `allocate`, and prints how.
template <std::int64_t count>
void sum_bytes(Communicator& world, bool /*culprit*/) {
  const Buffer memory = world.allocate(count);
  const std::span bytes(memory.as<std::uint8_t>(), count);
  const auto pattern = [](std::size_t index, int factor) {
    return static_cast<std::uint8_t>(static_cast<int>(index % 251) * factor);
  };
  // A prime stride, which leaves out no page and ends at the last byte.
  constexpr std::size_t stride = 1021;
  constexpr std::size_t first = (count - 1) % stride;
  for (const Collective collective : {Collective::ring, Collective::mpi, Collective::automatic}) {
    world.configure({collective});
    for (std::size_t i = first; i < bytes.size(); i += stride)
      bytes[i] = pattern(i, world.rank() + 1);
    world.all_reduce(bytes);
    for (std::size_t i = first; i < bytes.size(); i += stride) {
      if (bytes[i] != pattern(i, world.size() * (world.size() + 1) / 2))
        throw Error("a sum is wrong.");
    }
  }
  if (world.rank() != 0) return;
  std::cout << world.description() << '\n';
  for (const std::string& notice : world.take_notices()) std::cout << notice << '\n';
}

void slow(Communicator& world, bool culprit) {
  world.barrier();
  world.configure({.timeout = 1s});
  for (int item = 0; culprit && item < 200; ++item) {
    std::this_thread::sleep_for(10ms);
    world.keep_alive();
  }
}

void steady(Communicator& world, bool /*culprit*/) {
  const Buffer arena = world.allocate(4 << 20);
  std::vector<double> record(5);
  const auto step = [&] {
    const Request large = world.start_all_reduce(std::span(arena.as<float>(), 900'000));
    world.progress();
    const Request small = world.start_all_reduce(std::span(arena.as<float>() + 900'000, 1000));
    world.all_reduce(record);
    world.wait(world.start_all_reduce(record));
    world.wait(large);
    world.wait(small);
  };
  step();
  const std::int64_t warm = allocations;
  if (warm == 0) throw Error("allocations are not being counted.");
  for (int i = 0; i < 20; ++i) step();
  if (allocations != warm) throw Error(world.description() + " allocates in a steady step.");
}

void steady_on_threads(Communicator& /*world*/, bool /*culprit*/) {
  for (const char* layout : {"aaa", "abc", "aab"}) {
    collectives::run_on_threads(test::cluster_of(layout),
                                [](Communicator& team) { steady(team, false); });
  }
}

void all_reject(Communicator& /*world*/, bool culprit) {
  if (culprit) std::this_thread::sleep_for(200ms);
  throw InputError("bad input.\nMend it.");
}

void throw_while_others_wait(Communicator& world, bool culprit) {
  const Buffer gradients = world.allocate(32 << 20);
  std::vector<float> values(8 << 20);
  const Request first = world.start_all_reduce({gradients.data(), 8 << 20, DType::f32});
  const Request second = world.start_all_reduce(values);
  world.barrier();
  world.progress();
  if (culprit) throw Error("out of luck.");  // Frees both while they are in flight.
  world.wait(first);
  world.wait(second);
}

void throw_while_others_compute(Communicator& /*world*/, bool culprit) {
  if (culprit) throw InputError("out of luck.");
  std::this_thread::sleep_for(1h);
}

void device_routes(Communicator& world, bool /*culprit*/) {
  const auto staged = [](Communicator& ranks, Device& device) {
    return collectives::make_staged_collectives(ranks, device, 200);
  };
  test::exercise_route(world, {staged});
  test::exercise_route(world, {.make = collectives::make_direct_collectives,
                               .options = {.segment_bytes = 64},
                               .readable = true});
}

void mismatch(Communicator& world, bool culprit) {
  std::vector<float> values(culprit ? 500'000 : 10);
  world.all_reduce(values);
}

void stall(Communicator& world, bool culprit) {
  world.barrier();
  world.configure({.timeout = 500ms});
  if (culprit) std::this_thread::sleep_for(1h);
}

void stop(Communicator& world, bool culprit) {
  world.barrier();
  world.configure({.timeout = 500ms});
  if (culprit && std::raise(SIGSTOP) != 0) throw Error("cannot stop.");
  std::vector<float> values(10);
  world.all_reduce(values);
}

Communicator join() {
  try {
    return Communicator::world();
  } catch (const InputError& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(static_cast<int>(ExitCode::bad_input));
  }
}

}  // namespace

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  const std::map<std::string, void (*)(Communicator&, bool)> scenarios{
      {"correct", correct},
      {"sum-40-mib", sum_bytes<40 << 20>},
      {"sum-past-int", sum_bytes<(std::int64_t{5} << 30) + 3>},  // By hand: it needs 5 GiB a rank.
      {"slow", slow},
      {"steady", steady},
      {"steady-on-threads", steady_on_threads},
      {"device-routes", device_routes},
      {"all-reject", all_reject},
      {"throw-while-others-wait", throw_while_others_wait},
      {"throw-while-others-compute", throw_while_others_compute},
      {"mismatch", mismatch},
      {"stall", stall},
      {"stop", stop}};

  Communicator world = join();
  try {
    world.set_step(7);
    const bool culprit = arguments.size() > 2 && std::stoi(arguments[2]) == world.rank();
    scenarios.at(arguments.at(1))(world, culprit);
    world.finalize();
  } catch (const InputError& error) {
    world.abort(ExitCode::bad_input, error.what());
  } catch (const std::exception& error) {
    world.abort(ExitCode::failed, error.what());
  }
}
