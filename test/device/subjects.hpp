// Runs a test case once for each precision of the back end that could change its outcome.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "device/expected.hpp"
#include "device/rig.hpp"
#include "device/shared_devices.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

/// How the precisions differ for the kernels of a test case.
enum class Differ : std::uint8_t { not_at_all, in_activations, in_gemms };

/// The devices of one precision. It is a generator: make one, at the start of the test case. With
/// no device, the case is skipped.
class Subjects {
 public:
  explicit Subjects(Differ differ) : precision(next_precision(differ)) {
    for (const auto& device : shared_devices()) {
      if (device->precision() == precision) devices.push_back(device.get());
    }
  }

  /// Numbers that these devices take as they are, so that the reference sees the same.
  Tensor rounded(const Tensor& tensor) const {
    return precision == Precision::fp32 ? tensor : tensor.to(DType::bf16).to(DType::f32);
  }
  Tensor random(const Shape& shape, std::uint64_t seed, float scale = 1) const {
    return rounded(random_tensor(shape, seed, scale));
  }
  DType activations() const { return precision == Precision::bf16 ? DType::bf16 : DType::f32; }

  std::vector<Device*> devices;
  const Precision precision;

 private:
  static Precision next_precision(Differ differ) {
    if (shared_devices().empty()) skip("the back end has no device here");
    const auto alike = [&](Precision a, Precision b) {
      if (differ == Differ::in_gemms) return a == b;
      return differ == Differ::not_at_all || (a == Precision::bf16) == (b == Precision::bf16);
    };
    std::vector<Precision> distinct;
    for (const auto& device : shared_devices()) {
      const Precision own = device->precision();
      if (std::ranges::none_of(distinct, [&](Precision other) { return alike(own, other); }))
        distinct.push_back(own);
    }
    return GENERATE_COPY(from_range(distinct));
  }

  const Catch::ScopedMessage in_reports_{
      Catch::MessageBuilder("INFO", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info)
      << std::array{"in fp32", "in tf32", "in bf16"}[static_cast<std::size_t>(precision)]};
};

}  // namespace lockstep::test
