#pragma once

#include <optional>
#include <span>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// An array whose first dimension counts examples, and what messages call it.
struct NamedArray {
  std::string name;
  Tensor values;
};

/// Checks a file's arrays, each alone and against the other, and makes them the field "input" and,
/// if there are labels, "label". An example with a value that is not finite is a BadExample.
Dataset array_source(NamedArray inputs, const std::optional<NamedArray>& labels,
                     const OpenOptions& options);

/// Whether an array of examples is taken for [N, height, width, channels].
bool has_channels_last(const Shape& shape);

/// What the model gets of each example in an array of this shape.
Shape example_shape(const Shape& shape);

/// Divides u8 by 255, and leaves other types' values as they are.
void to_floats(const std::byte* from, DType dtype, std::span<float> to);

/// Throws InputError, with the cause alone, for a value that is not finite.
void check_finite(std::span<const float> input);

}  // namespace lockstep::data
