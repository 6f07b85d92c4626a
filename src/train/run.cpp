#include <cstdlib>
#include <exception>
#include <iostream>
#include <optional>
#include <string>

#include <lockstep/train/stopping.hpp>
#include <lockstep/train/strategy.hpp>

#include "collectives/mpi/mpi_job.hpp"
#include "collectives/timeout_scope.hpp"
#include "train/fit/process.hpp"

namespace lockstep {
namespace {

/// Returns the message of a job that has stopped with work left.
std::optional<std::string> run_body(Communicator& world,
                                    const std::function<void(Communicator&)>& body) {
  try {
    body(world);
    process::throw_if_halted();
  } catch (const Stopped& stopped) {
    return stopped.what();
  }
  if (process::work_left() == process::Work::none) return std::nullopt;
  return process::unfinished;
}

void end_stopped(Communicator& world, const std::string& message) {
  // The first rank to exit takes the others with it, so all must have finished writing.
  const HeldSignals held;
  world.barrier();
  const std::string shared = world.broadcast_text(message);
  // mpirun follows any exit code but 0 with two banners about a failure, unless the job aborts.
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) world.abort(ExitCode::stopped, shared);
  std::cout.flush();
  if (world.rank() == 0) std::cerr << shared + '\n';
  world.finalize();
}

int run_job(const char* program, std::chrono::milliseconds timeout,
            const std::function<void(Communicator&)>& body) {
  std::optional<Communicator> world;
  try {
    process::take_over();
    world = collectives::join_world(timeout);
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    return static_cast<int>(bad_input ? ExitCode::bad_input : ExitCode::failed);
  }
  try {
    if (const std::optional<std::string> message = run_body(*world, body)) {
      end_stopped(*world, *message);
      return static_cast<int>(ExitCode::stopped);
    }
    world->finalize();
  } catch (const InputError& error) {
    world->abort(ExitCode::bad_input, error.what());
  } catch (const std::exception& error) {
    world->abort(ExitCode::failed, error.what());
  } catch (...) {
    world->abort(ExitCode::failed, "an exception that is no std::exception");
  }
  return static_cast<int>(ExitCode::finished);
}

}  // namespace

int run(int /*argc*/, char** argv, const std::function<void(Communicator&)>& body) {
  return run_job(argv[0], CommunicatorOptions{}.timeout, body);
}

int run_watched(int /*argc*/, char** argv, std::chrono::milliseconds timeout,
                const std::function<void(Communicator&)>& body) {
  return run_job(argv[0], timeout, [&](Communicator& communicator) {
    const collectives::TimeoutScope timeout_scope(communicator);
    body(communicator);
  });
}

int run(int argc, char** argv, const std::function<void(Strategy&)>& body) {
  return run(argc, argv, [&](Communicator& communicator) {
    Strategy strategy(communicator);
    body(strategy);
  });
}

}  // namespace lockstep
