// Makes a data set of an array of inputs and an array of labels, whether they come from files or
// from a program's tensors.
#pragma once

#include <optional>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/array_labels.hpp"
#include "data/files/classes.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// One file's inputs, and their labels if the data set is labelled.
struct Arrays {
  Array inputs;
  std::optional<StoredLabels> labels;
};

/// What the ranks tell each other about a file's arrays, before any example is read.
struct ArraySummary {
  StoredInputs inputs;
  LabelSummary labels;
};

/// Returns inputs whose elements in memory, if they have any, are no wider than f32.
Array narrowed(Array inputs);

/// Checks the arrays, alone and against each other. The data set has this many `files`, which each
/// give an equal share of the sampled values.
ArraySummary summarize(const Arrays& arrays, std::size_t files, const OpenOptions& options,
                       const Heartbeat& heartbeat);

/// Whether the labels are class numbers, so that the classes are those that occur.
bool has_class_numbers(const ArraySummary& summary, const OpenOptions& options);

InputFormat resolve_format(const ArraySummary& summary, const OpenOptions& options);

/// Returns a source with the field "input" and, if there are labels, "label". Without `classes`,
/// the labels are values. An example with a value that is not finite is a BadExample.
Dataset array_source(Arrays arrays, const InputFormat& format,
                     const std::optional<ClassNumbers>& classes, const OpenOptions& options);

}  // namespace lockstep::data
