// A user's program that calls `fit` without a folder: own_fit signal|idle-inside|idle-after CALLS.
#include <chrono>
#include <csignal>
#include <string>
#include <thread>

#include "train/fixture.hpp"

int main(int argc, char** argv) {
  using namespace lockstep;
  using namespace std::chrono_literals;
  const std::string scenario = argv[1];
  const auto after_step = [&](const StepEvent& /*event*/) {
    if (scenario == "signal" && std::raise(SIGTERM) != 0) throw Error("cannot raise a signal.");
    if (scenario == "idle-inside") std::this_thread::sleep_for(1h);
  };
  return run(argc, argv, [&](Communicator& world) {
    Strategy strategy(world, {.threads = 1, .communicator = {.timeout = 500ms}});
    Trainer trainer(strategy, test::tiny_model(), optim::AdamW{});
    for (int call = 0; call < std::stoi(argv[2]); ++call) {
      trainer.fit(test::tiny_data(8),
                  {.steps = 10, .batch_size = 4, .callbacks = {{.call = after_step}}});
    }
    if (scenario == "idle-after") std::this_thread::sleep_for(6s);
  });
}
