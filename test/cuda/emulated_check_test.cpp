// The check against the CPU on the emulated GPU, whose kernels round as a real one's would. In each
// precision it must pass where rounding does the most harm, and still notice a small fault.
#include <limits>
#include <vector>

#include "cuda/check_rig.hpp"
#include "cuda/cuda_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

Precision each_precision() {
  return GENERATE(Precision::fp32, Precision::tf32, Precision::bf16);
}

std::string refusal_of_step(Precision precision, const Model& model, const data::Dataset& dataset,
                            Fault fault = {}) {
  return refusal_on(with_fault(cuda::make_device(0, precision), std::move(fault)),
                    one_step(model, dataset));
}

/// Like `tiny_data`, with all pixels the same.
data::Dataset flat_data(std::int64_t examples, float pixel) {
  return data::from_tensors(Tensor({examples, 2, 6, 6}, std::vector(examples * 72, pixel)),
                            Tensor(DType::i64, {examples}), 4);
}

/// The biases before its batch norms have a gradient of 0, which each device rounds in its own way.
Model cancelling_model() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("conv", graph.input("image", {2, 6, 6}), {.channels = 5});
    x = nn::flatten(nn::max_pool(nn::relu(nn::batch_norm("first", x)), 2));
    x = nn::relu(nn::batch_norm("second", nn::linear("hidden", x, 12)));
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
  });
}

Model transformer() {
  return models::gpt({11, 8, 16, 2, 2}, {.tokens = 5, .dropout = 0.1F});
}

}  // namespace

TEST_CASE("A sound GPU passes on a deep ResNet, a GPT with dropout, and primitives", "[check]") {
  const Precision precision = each_precision();
  CAPTURE(precision);
  const EmptyCache cache;
  CHECK(refusal_of_step(precision, models::resnet({{3, 3}, {4, 8}}, {{2, 6, 6}, 4}),
                        tiny_data(2)) == "");
  CHECK(refusal_of_step(precision, transformer(), tiny_tokens()) == "");
  CHECK(refusal_of_step(precision, composed_model(), tiny_tokens()) == "");
  CHECK(cache.records() == 3);
}

TEST_CASE("A sound GPU passes where maxima tie and batch norm cancels everything", "[check]") {
  const Precision precision = each_precision();
  for (const auto& dataset : {tiny_data(2), tiny_data(8), flat_data(3, 0.7F), flat_data(2, 1000)}) {
    CAPTURE(precision, dataset->size());
    const EmptyCache cache;
    CHECK(refusal_of_step(precision, cancelling_model(), dataset) == "");
    CHECK(cache.records() == 1);
  }
}

TEST_CASE("A small fault shows through the rounding of each precision", "[check]") {
  const Precision precision = each_precision();
  CAPTURE(precision);
  const EmptyCache cache;
  const auto damage = scale_output(precision == Precision::fp32   ? 1.0005
                                   : precision == Precision::tf32 ? 1.02
                                                                  : 1.05);
  const auto with = [&](const Fault& fault) {
    return refusal_of_step(precision, tiny_model(), tiny_data(8), fault);
  };
  CHECK_THAT(with({is<kernels::Conv>, damage}),
             mentions("with conv.weight differs") && mentions("cuBLASLt 13.1.0 and cuDNN 9.19.0"));
  CHECK_THAT(with({is<kernels::SumOuterProducts>, damage}),
             mentions("changes the gradient of hidden.weight"));
  CHECK_THAT(
      with({is<kernels::Dropout>, scale_last_element(std::numeric_limits<double>::quiet_NaN())}),
      mentions("gives numbers that are not finite"));
  CHECK_THAT(refusal_of_step(precision, transformer(), tiny_tokens(),
                             {is<kernels::AttentionBackward>, damage}),
             mentions("\"attention backward\" differs"));
}

TEST_CASE("A pass in one precision does not count for another", "[check]") {
  const EmptyCache cache;
  CHECK(refusal_of_step(Precision::fp32, tiny_model(), tiny_data(8)) == "");
  CHECK(refusal_of_step(Precision::tf32, tiny_model(), tiny_data(8),
                        {is<kernels::Conv>, scale_output(2)}) != "");
}

TEST_CASE("A local predictor checks its GPU", "[check]") {
  const EmptyCache cache;
  TensorMap weights;
  on_ranks(1,
           [&](Strategy& cpu) { weights = Trainer(cpu, tiny_model(), optim::Sgd{}).variables(); });
  LocalPredictor predictor(tiny_model(), weights, {}, {.device = DeviceKind::cuda});
  std::vector<float> logits(4);
  predictor.predict(std::vector(72, 0.5F), logits);
  CHECK(cache.records() == 1);
}

}  // namespace lockstep::test
