// An array that examples are made of. It is in memory, or is read as needed from a file or from
// other arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/encoding.hpp>

#include "data/distributed.hpp"

namespace lockstep::data {

/// Copies are cheap, and several threads may read at once. Whoever reads adds the name to any
/// InputError.
struct Array {
  /// What messages call it.
  std::string name;
  /// The type that the elements were stored in.
  DType dtype = DType::f32;
  Shape shape;
  /// Set for an array in memory. It may have a narrower type than `dtype`.
  std::shared_ptr<Tensor> values = nullptr;
  /// For any other array: fills the span with the elements from one number on, in row-major order.
  std::function<void(std::int64_t first, std::span<std::byte> to)> read_elements = nullptr;
  /// Says that these elements will soon be read.
  std::function<void(Range elements)> will_read = [](Range) {};
  /// For an array that is not in memory, a hash of where its elements come from.
  std::uint64_t origin = 0;
  /// Whether it stays on disk because `LargeArrays` finds it large.
  bool is_large = false;
  /// The name of each axis, if the file gives any.
  std::vector<std::string> axes = {};
  /// Whether a NaN may stand for a fill value in the file.
  bool marks_missing = false;
  /// Set if its channels were put together from several arrays, and so are known to be first. It
  /// says where those arrays had theirs.
  std::optional<ChannelLayout> stacked_from = {};

  /// The type of the elements that are read.
  DType element_type() const { return values ? values->dtype() : dtype; }
  /// A row is what one index of the first axis holds.
  Shape row_shape() const { return shape.slice(1, shape.rank()); }
  std::uint64_t fingerprint() const;

  void read(std::int64_t first, std::span<std::byte> to) const;
  /// Reads elements and converts them.
  void read_as(DType type, std::int64_t first, std::int64_t count, void* to) const;
  /// Returns one row's elements, for which it may use `buffer`.
  std::span<const std::byte> row(std::int64_t index, std::vector<std::byte>& buffer) const;
  void will_read_rows(Range rows) const;
};

Array in_memory(std::string name, Tensor values);

/// Reads the whole array into memory. It adds the name to any InputError.
Array loaded(Array array, const Heartbeat& heartbeat);

/// Returns an array of which only whole rows can be read.
Array from_rows(std::string name, DType dtype, const Shape& shape,
                std::function<void(std::int64_t row, std::span<std::byte> to)> read_row);

/// Returns the array with `value` in place of each NaN.
Array with_nan_as(float value, const Array& array);

}  // namespace lockstep::data
