// When a GPU is checked against the CPU, and what follows. The device here has the CPU's kernels,
// so any difference is a planted one.
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <limits>
#include <thread>

#include "cuda/check_rig.hpp"
#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

std::unique_ptr<Device> gpu(Fault fault = {}, const std::string& card = "GPU-0",
                            const std::string& software = "driver 1") {
  return with_fault(make_delayed_device({.identity = card, .kind = DeviceKind::cuda}),
                    std::move(fault), software);
}

Fault wrong_convolution() {
  return {is<kernels::Conv>, scale_output(1.001)};
}

std::string refusal_of_step(std::unique_ptr<Device> device, const Model& model = tiny_model()) {
  return refusal_on(std::move(device), one_step(model, tiny_data(8)));
}

Model normalized_model() {
  return models::resnet({{1}, {4}}, {.input = {2, 6, 6}, .classes = 4, .dropout = 0.2F});
}

}  // namespace

TEST_CASE("A wrong forward kernel is refused, with what it changes and the GPU's software") {
  const EmptyCache cache;
  CHECK_THAT(refusal_of_step(gpu(wrong_convolution())),
             mentions("the GPU disagrees with the CPU, for this model's training in fp32") &&
                 mentions("with conv.weight differs by 0.001, where rounding explains 0.0001, "
                          "which changes the loss, the gradient of head.") &&
                 mentions("GPU-0, with driver 1") && !mentions("linear"));
  CHECK(cache.records() == 0);
}

TEST_CASE("A wrong backward kernel is refused, with the parameters whose gradient it changes") {
  const EmptyCache cache;
  CHECK_THAT(refusal_of_step(gpu({is<kernels::ConvBackwardWeights>, scale_output(0.5)})),
             mentions("\"conv backward weights\" differs by 0.5") &&
                 mentions("changes the gradient of conv.weight") && !mentions("the loss"));
}

TEST_CASE("A kernel that gives one NaN is refused, and no later one is blamed") {
  const EmptyCache cache;
  const std::string refusal =
      refusal_of_step(gpu({is<kernels::MaxPool>, scale_last_element(not_a_number)}));
  CHECK_THAT(refusal, mentions("max pool") && mentions("gives numbers that are not finite"));
  CHECK(refusal.find("\n- ") == refusal.rfind("\n- "));
}

TEST_CASE("A fault shows in what a kernel only saves, sums or overwrites") {
  const EmptyCache cache;
  CHECK_THAT(refusal_of_step(gpu({is<kernels::MaxPool>, scale_output(0, 1)})),
             mentions("\"max pool backward\" differs"));
  CHECK_THAT(refusal_of_step(gpu({is<kernels::BatchNormBackwardSums>, scale_last_element(1.1)}),
                             normalized_model()),
             mentions("\"batch norm backward sums\""));
  const auto overwrite_input = [](const Launch& launch, const Operands& /*operands*/) {
    *const_cast<float*>(launch.input(0)) += 1;
  };
  CHECK_THAT(refusal_of_step(gpu({is<kernels::Conv>, overwrite_input})),
             mentions("\"conv backward weights\" finds an input overwritten"));
}

TEST_CASE("Indices are compared too, and so is what lies beside a mask's -infinity") {
  const EmptyCache cache;
  const auto refusal = [](Fault fault) {
    return refusal_on(gpu(std::move(fault)), one_step(composed_model(), tiny_tokens()));
  };
  const std::string of_indices = refusal({is<kernels::MaxAxis>, scale_output(0, 1)});
  CHECK_THAT(of_indices, mentions("differs by") && !mentions("gather"));
  const auto if_masked = [](const Launch& launch, const Operands& operands) {
    const TensorType& y = operands.outputs[0];
    if (y.dtype == DType::f32 && y.shape.elements() > 1 && std::isinf(launch.output(0)[1]))
      scale_output(1.01)(launch, operands);
  };
  CHECK_THAT(refusal({is<kernels::Map>, if_masked}), mentions("differs by 0.01"));
  CHECK(refusal({}) == "");
  CHECK(cache.records() == 1);
}

TEST_CASE("A refused GPU stays refused, in fit too, and changes no weight") {
  const EmptyCache cache;
  bool unchanged = false;
  const std::string refusal = refusal_on(gpu(wrong_convolution()), [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    const TensorMap before = trainer.variables();
    try {
      train_steps(trainer, tiny_data(8), 8, 1);
    } catch (const InputError&) {
      unchanged = trainer.variables() == before;
    }
    trainer.fit(tiny_data(8), {.steps = 2, .batch_size = 4});
  });
  CHECK(unchanged);
  CHECK_THAT(refusal, mentions("disagrees with the CPU"));
}

TEST_CASE("Evaluation and prediction are checked too") {
  const EmptyCache cache;
  const auto weights = cache.folder() / "model.safetensors";
  on_ranks(1, [&](Strategy& cpu) { Trainer(cpu, tiny_model(), optim::Sgd{}).save(weights); });
  const auto evaluate = [&](Strategy& strategy) {
    Predictor(strategy, tiny_model(), {weights}).evaluate(tiny_data(5), 4);
  };
  const auto predict = [&](Strategy& strategy) {
    Predictor(strategy, tiny_model(), {weights}).predict(tiny_data(5), 4, [](const TensorMap&) {});
  };
  CHECK_THAT(refusal_on(gpu({is<kernels::TopK>, scale_output(2)}), evaluate),
             mentions("evaluation in fp32") && mentions("changes the accuracy"));
  CHECK_THAT(refusal_on(gpu(wrong_convolution()), predict),
             mentions("prediction in fp32") && mentions("changes the output logits"));
  CHECK(refusal_on(gpu(), evaluate) == "");
  CHECK(refusal_on(gpu(), predict) == "");
  CHECK(cache.records() == 2);
}

TEST_CASE("A pass is remembered for that card, software and model alone") {
  const EmptyCache cache;
  CHECK(refusal_of_step(gpu()) == "");
  CHECK(cache.records() == 1);
  // Only a check would notice the fault.
  CHECK(refusal_of_step(gpu(wrong_convolution())) == "");
  CHECK(refusal_of_step(gpu(wrong_convolution(), "GPU-1")) != "");
  CHECK(refusal_of_step(gpu(wrong_convolution(), "GPU-0", "driver 2")) != "");
  CHECK(refusal_of_step(gpu(wrong_convolution()), tiny_model(0.1F)) != "");
}

TEST_CASE("With a cache that cannot be written, every job is checked") {
  const EmptyCache cache;
  cache.folder().write("gpu-checks", "a file, in the folder's place");
  CHECK(refusal_of_step(gpu()) == "");
  CHECK(refusal_of_step(gpu(wrong_convolution())) != "");
}

TEST_CASE("The check leaves the training's bits as they are") {
  const EmptyCache cache;
  TensorMap state;
  const auto train = [&](Strategy& strategy) {
    Trainer trainer(strategy, normalized_model(), optim::AdamW{});
    train_steps(trainer, tiny_data(22), 11, 4);
    state = trainer.state();
  };
  on_ranks(1, train);
  const TensorMap on_cpu = std::exchange(state, {});
  CHECK(refusal_on(gpu(), train) == "");
  CHECK(cache.records() == 1);
  CHECK(state == on_cpu);
}

TEST_CASE("All ranks refuse one rank's GPU, though it has no example and they have passed before") {
  const EmptyCache cache;
  CHECK(refusal_of_step(gpu()) == "");
  std::array<std::string, 3> refusals;
  run_on_threads(3, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    refusals.at(rank) =
        refusal_on(communicator, rank == 2 ? gpu(wrong_convolution(), "GPU-2") : gpu(),
                   one_step(tiny_model(), tiny_data(1), 1));
  });
  CHECK_THAT(refusals[0], mentions("on rank 2") && mentions("GPU-2"));
  CHECK(refusals[1] == refusals[0]);
  CHECK(refusals[2] == refusals[0]);
}

TEST_CASE("A check that takes longer than the timeout does not end the job") {
  using namespace std::chrono_literals;
  const EmptyCache cache;
  CHECK(refusal_of_step(gpu()) == "");
  // Each pause is far below the timeout, and they add up to more. The step after them is quick.
  std::atomic<int> pauses = 0;
  const Fault slow{[](const kernels::Spec&) { return true; },
                   [&](const Launch&, const Operands&) {
                     if (pauses++ < 15) std::this_thread::sleep_for(200ms);
                   }};
  run_on_threads(2, [&](Communicator& communicator) {
    communicator.configure({.collective = Collective::mpi, .timeout = 2s});
    refusal_on(communicator, communicator.rank() == 0 ? gpu() : gpu(slow, "GPU-1"),
               one_step(tiny_model(), tiny_data(8)));
  });
  CHECK(cache.records() == 2);
}

TEST_CASE("Neither an empty batch nor a NaN in the data lets a fault through") {
  const EmptyCache cache;
  const Tensor images({2, 2, 6, 6}, [] {
    std::vector<float> pixels(144, 0.5F);
    pixels[3] = not_a_number;
    return pixels;
  }());
  const Tensor labels({2}, std::vector<std::int32_t>{0, 1});
  const auto train = [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(0), optim::Sgd{});
    trainer.step({});
    trainer.step({.fields = {images.view(), labels.view()}});
  };
  CHECK_THAT(refusal_on(gpu(wrong_convolution()), train), mentions("conv.weight differs"));
  CHECK(refusal_on(gpu(), train) == "");
}

TEST_CASE("A model that overflows on the CPU too neither blames the GPU nor clears it") {
  const EmptyCache cache;
  const Model overflowing([](Graph& graph) {
    const Value x = nn::linear("head", nn::flatten(graph.input("image", {2, 6, 6})), 4);
    graph.minimize(nn::cross_entropy(nn::scale(nn::scale(x, 1e30F), 1e30F), graph.labels("label")));
  });
  CHECK(refusal_of_step(gpu(), overflowing) == "");
  CHECK(cache.records() == 0);
}

}  // namespace lockstep::test
