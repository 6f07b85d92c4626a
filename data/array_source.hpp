#pragma once

#include <functional>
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

/// An array of inputs, in memory or still in its file.
struct ArrayInputs {
  std::string name;
  DType dtype = DType::f32;
  /// The first dimension counts examples.
  Shape shape;
  /// Whether an example's elements lie as [height, width, channels].
  bool interleaved = false;
  std::uint64_t fingerprint = 0;
  /// One example's elements, which last until the thread's next call.
  std::function<std::span<const std::byte>(std::int64_t id)> row;
};

/// Holds inputs no wider than they came.
ArrayInputs in_memory(NamedArray array);

/// Checks a file's arrays, each alone and against the other, and makes them the field "input" and,
/// if there are labels, "label". An example with a value that is not finite is a BadExample.
Dataset array_source(ArrayInputs inputs, const std::optional<NamedArray>& labels,
                     const OpenOptions& options);

}  // namespace lockstep::data
