#include "models/twins.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include <lockstep/io/safetensors.hpp>

#include "support/catch.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t sketch_size = 61;

/// The distance over all tensors of one group, divided by the size of the expected ones.
double distance(const TensorMap& ours, const TensorMap& expected, const std::string& group) {
  double error = 0;
  double size = 0;
  for (const auto& [key, tensor] : expected) {
    if (!key.starts_with(group + "/")) continue;
    const std::span<const float> values = tensor.values<float>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      error += std::pow(ours.at(key).values<float>()[i] - values[i], 2);
      size += std::pow(values[i], 2);
    }
  }
  return std::sqrt(error / size);
}

}  // namespace

double noise(Purpose name, std::size_t index) {
  std::uint64_t bits = name.id + index * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EB;
  return static_cast<double>(bits >> 40U) * 0x1p-24;
}

Tensor start_value(const std::string& name, const Shape& shape) {
  if (shape.rank() == 0) return {DType::i64, shape};
  if (shape.rank() > 1) {
    const double bound =
        std::sqrt(3.0 * static_cast<double>(shape[0]) / static_cast<double>(shape.elements()));
    return noise_tensor<float>(name, shape, 2 * bound, -bound);
  }
  const bool centred = name.ends_with("bias") || name.ends_with("mean");
  return noise_tensor<float>(name, shape, 0.25, centred ? -0.125 : 0.875);
}

Tensor sketch_of_change(const Tensor& now, const Tensor& before) {
  std::vector<double> sums(sketch_size);
  const Purpose sign = Purpose::named("sign");
  const std::array both{now.to(DType::f32), before.to(DType::f32)};
  const std::span<const float> a = both[0].values<float>();
  const std::span<const float> b = both[1].values<float>();
  for (std::size_t i = 0; i < a.size(); ++i) {
    sums[i % sketch_size] += (noise(sign, i) < 0.5 ? -1.0 : 1.0) * (a[i] - b[i]);
  }
  return Tensor({sketch_size}, sums).to(DType::f32);
}

void check_against_twin(const TensorMap& ours, const std::string& fixture, double tolerance) {
  const TensorMap expected = io::read_safetensors(FIXTURES "/" + fixture + ".safetensors");
  const std::string own_distance = "float32 ";
  std::size_t groups = 0;
  for (const auto& [key, pytorch_own] : expected) {
    if (!key.starts_with(own_distance)) continue;
    const std::string group = key.substr(own_distance.size());
    CAPTURE(group);
    CHECK(distance(ours, expected, group) <=
          std::max(tolerance, 3.0 * pytorch_own.values<float>()[0]));
    ++groups;
  }
  // Our variables are PyTorch's, no more and no fewer.
  CHECK(ours.size() + groups == expected.size());
}

}  // namespace lockstep::test
