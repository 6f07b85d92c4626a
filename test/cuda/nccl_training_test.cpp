// Trainers whose steps are captured graphs over the fake NCCL, on delayed devices.
#include <latch>
#include <stdexcept>
#include <string>

#include "collectives/fake_nccl.hpp"
#include "cuda/check_rig.hpp"
#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {

TEST_CASE("An exception ends NCCL although another trainer has captured a step", "[nccl]") {
  const EmptyCache cache;
  const int aborted = nccl_counts().aborted;
  const auto log = std::make_shared<DeviceLog>();
  std::latch trained(2);
  const auto body = [&](Communicator& world) {
    Strategy strategy = strategy_on(
        world,
        make_delayed_device(
            {.identity = std::to_string(world.rank()), .log = log, .kind = DeviceKind::cuda}));
    Trainer first(strategy, tiny_model(), optim::Sgd{});
    train_steps(first, tiny_data(8), 8, 3);
    const Trainer second(strategy, tiny_model(), optim::Sgd{});
    trained.arrive_and_wait();
    throw std::runtime_error("out of luck");
  };
  CHECK_THROWS_WITH(run_on_threads(2, body), "out of luck");
  CHECK(log->captures == 2);
  CHECK(log->replays == 4);
  CHECK(nccl_counts().aborted == aborted + 2);
}

}  // namespace lockstep::test
