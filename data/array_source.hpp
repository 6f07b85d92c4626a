#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/class_numbers.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// An array whose first dimension counts examples, and what messages call it.
struct NamedArray {
  std::string name;
  Tensor values;
};

/// An array of inputs, in memory or still in its file.
struct ArrayInputs {
  std::string name;
  /// As stored.
  DType dtype = DType::f32;
  /// The first dimension counts examples.
  Shape shape;
  /// Of an array in memory, which is no wider than f32.
  std::optional<Tensor> values;
  /// Of an array in its file: that of the file, and one example's elements, which last until the
  /// thread's next call.
  std::uint64_t fingerprint = 0;
  std::function<std::span<const std::byte>(std::int64_t id)> read_row;

  std::span<const std::byte> row(std::int64_t id) const;
  DType row_type() const { return values ? values->dtype() : dtype; }
};

ArrayInputs in_memory(NamedArray array);

/// One file's inputs and, unless none are wanted, their labels.
struct Arrays {
  ArrayInputs inputs;
  std::optional<NamedArray> labels;
};

/// What must be known of all files' arrays before any is read. Ranks send it to each other.
struct ArraySummary {
  StoredInputs inputs;
  /// How many numbers one label has.
  std::int64_t label_width = 0;
};

/// Checks the arrays, each alone and against the other, and adds their class numbers to `found`.
/// Each of the data set's `files` gives a share of the sample of values.
ArraySummary summarize(const Arrays& arrays, std::size_t files, const OpenOptions& options,
                       std::set<std::int64_t>& found);

InputFormat settle_format(const ArraySummary& summary, const OpenOptions& options);

/// Makes the arrays the field "input" and, if there are labels, "label": values, unless there are
/// `classes`. An example with a value that is not finite is a BadExample.
Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options);

}  // namespace lockstep::data
