// Makes a data set of an array of inputs and an array of labels, whether they come from files or
// from a program's tensors.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/array_labels.hpp"
#include "data/files/classes.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// An array of inputs, in memory or still in its file.
struct ArrayInputs {
  std::string name;
  /// The type that the elements were stored in.
  DType dtype = DType::f32;
  /// The first dimension counts examples.
  Shape shape;
  /// Set for an array in memory. Its elements are no wider than f32.
  std::optional<Tensor> values;
  /// An array in its file has the file's fingerprint, and a function that reads one example's
  /// elements. They stay valid until the thread's next call.
  std::uint64_t fingerprint = 0;
  std::function<std::span<const std::byte>(std::int64_t id)> read_row;

  std::span<const std::byte> row(std::int64_t id) const;
  DType row_type() const { return values ? values->dtype() : dtype; }
};

ArrayInputs in_memory(NamedArray array);

/// One file's inputs, and their labels if the data set is labelled.
struct Arrays {
  ArrayInputs inputs;
  std::optional<StoredLabels> labels;
};

/// What the ranks tell each other about a file's arrays, before any example is read.
struct ArraySummary {
  StoredInputs inputs;
  LabelSummary labels;
};

/// Checks the arrays, alone and against each other, and adds their class numbers to `found`. The
/// data set has this many `files`, which each give an equal share of the sampled values.
ArraySummary summarize(const Arrays& arrays, std::size_t files, const OpenOptions& options,
                       std::set<std::int64_t>& found);

InputFormat resolve_format(const ArraySummary& summary, const OpenOptions& options);

/// Returns a source with the field "input" and, if there are labels, "label". Without `classes`,
/// the labels are values. An example with a value that is not finite is a BadExample.
Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options);

}  // namespace lockstep::data
