#include "io/hdf5/packing.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace lockstep::io::hdf5 {

bool Packing::marks_missing() const {
  return !missing.empty() || std::isfinite(least) || std::isfinite(most);
}

// Each pass over a block is a plain loop, which the compiler vectorizes.
void Packing::unpack(std::span<const std::byte> stored, std::span<float> to) const {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  std::array<double, 512> block{};
  while (!to.empty()) {
    const std::span values = std::span(block).first(std::min(block.size(), to.size()));
    const auto drop_invalid = [&, low = least, high = most] {
      for (double& value : values) value = value < low || value > high ? nan : value;
    };
    convert(stored.data(), dtype, values.data(), DType::f64, std::ssize(values));
    for (const double marker : missing) {
      for (double& value : values) value = value == marker ? nan : value;
    }
    if (!bounds_are_unpacked) drop_invalid();
    if (is_scaled()) {
      for (double& value : values) {
        value = (rounds_to_f32 ? static_cast<float>(value * scale) : value * scale) + offset;
      }
    }
    if (bounds_are_unpacked) drop_invalid();
    convert(values.data(), DType::f64, to.data(), DType::f32, std::ssize(values));
    stored = stored.subspan(values.size() * size_of(dtype));
    to = to.subspan(values.size());
  }
}

}  // namespace lockstep::io::hdf5
