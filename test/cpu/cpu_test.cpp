// What the CPU promises beyond the conformance suite, which this program also runs.
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include <lockstep/core/error.hpp>

#include "cpu/cpu_device.hpp"
#include "device/expected.hpp"
#include "device/rig.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

std::vector<std::unique_ptr<Device>> devices_under_test() {
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(cpu::make_device(1));
  devices.push_back(cpu::make_device(3));
  devices.push_back(cpu::make_device(1, Precision::bf16));
  devices.push_back(cpu::make_device(3, Precision::bf16));
  return devices;
}

TEST_CASE("The CPU names its instruction set, and needs a thread", "[cpu]") {
  CHECK(cpu::make_device(1)->kind() == DeviceKind::cpu);
  CHECK_THAT(cpu::make_device(1)->description(), Catch::Matches(R"(cpu \(\w+(, amx)?\))"));
  CHECK_THROWS_AS(cpu::make_device(0), InputError);
}

TEST_CASE("A label past the last class gives NaNs and reads nothing", "[cpu]") {
  const auto device = cpu::make_device(1);
  const Tensor logits = random_tensor({1, 3}, 1);
  const Tensor labels({1}, std::vector{GENERATE(3, std::numeric_limits<std::int32_t>::max())});
  const Tensor seed(Shape{}, std::vector{1.0F});
  const auto forward = run(*device, kernels::CrossEntropy{}, {{logits}, {labels}},
                           {{.shape = {2}, .dtype = DType::f64}, {labels.shape()}});
  CHECK(mismatch(forward[0], {{not_a_number}, {1}}) == "");
  const auto backward = run(*device, kernels::CrossEntropyBackward{},
                            {{logits}, {labels}, {forward[1]}, {seed}}, {{logits.shape()}});
  CHECK(mismatch(backward[0], Expected(3, {not_a_number})) == "");
}

TEST_CASE("Every thread flushes denormals in an update, and only there", "[cpu]") {
  constexpr std::int64_t count = 200000;
  const Tensor zeros(DType::f32, {count});
  const Tensor tiny({count}, std::vector(count, 1e-40F));
  const kernels::SgdUpdate sgd{{.momentum = 0.9}, {{{0, count}}}};
  const std::vector<Input> inputs{
      {zeros}, {to_operand(StepSettings{.lr = 1})}, {to_operand(UpdateDecision{1, 1, 1, true})}};
  for (const auto& device : devices_under_test()) {
    CHECK(run(*device, sgd, inputs, {updated(zeros), updated(tiny)})[1] == zeros);
    CHECK(run(*device, kernels::Add{}, {{tiny}, {zeros}}, {{tiny.shape()}})[0] == tiny);
  }
}

}  // namespace lockstep::test
