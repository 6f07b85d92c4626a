// Compares a training run with that of its PyTorch twin. fixtures/make_fixtures.py defines the
// numbers from which both start, and the sketches that stand for their results.
#pragma once

#include <cstddef>
#include <string>

#include <lockstep/core/random.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep::test {

/// A number in [0, 1).
double noise(Purpose name, std::size_t index);

/// Element `i` is `shift + scale * noise(name, i)`.
template <class T>
Tensor noise_tensor(const std::string& name, const Shape& shape, double scale, double shift = 0) {
  Tensor tensor(dtype_of<T>(), shape);
  const Purpose purpose = Purpose::named(name);
  std::size_t index = 0;
  for (T& value : tensor.values<T>())
    value = static_cast<T>(shift + scale * noise(purpose, index++));
  return tensor;
}

Tensor start_value(const std::string& name, const Shape& shape);

Tensor sketch_of_change(const Tensor& now, const Tensor& before);

/// Each group of results must be within `tolerance` of the fixture's, relative to its size, or
/// within three times PyTorch's own distance in float32.
void check_against_twin(const TensorMap& ours, const std::string& fixture, double tolerance);

}  // namespace lockstep::test
