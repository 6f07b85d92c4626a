// Turns an array of labels, and its mask, into the field "label": a class, a row of targets, or a
// field of either. A label that does not count becomes -1 or NaN, which losses leave out.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/classes.hpp"
#include "data/masks.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// What the ranks tell each other about a file's labels.
struct LabelSummary {
  /// The stored shape of one example's labels, if they are a field, and otherwise a scalar's.
  Shape field;
  /// How many numbers one label has. It is 1 for a field.
  std::int64_t width = 0;
  bool are_stacked = false;
};

/// Refuses an array whose shape is not that of labels. `input` is the stored shape of one example's
/// input.
LabelSummary summarize_labels(const StoredLabels& labels, const Shape& input,
                              const OpenOptions& options);

/// Adds the class numbers of these examples to `found`. `Labels` reports the labels that are none.
void find_class_numbers(const StoredLabels& labels, bool is_field, Range examples,
                        std::set<std::int64_t>& found, const Heartbeat& heartbeat);

/// The field "label" of every example. Labels in memory are checked and converted at once, and any
/// others as they are read.
class Labels {
 public:
  /// Without `classes`, the labels are values.
  Labels(const StoredLabels& stored, const InputFormat& format,
         const std::optional<ClassNumbers>& classes, const OpenOptions& options);

  const Field& field() const { return field_; }
  std::uint64_t hash(std::uint64_t seed) const;
  /// Throws BadExample if a label that counts is not finite, or a label in a file is not valid.
  void read(std::int64_t example, void* to) const;
  void will_read(Range examples) const;

 private:
  /// What is wrong with an example whose labels are missing. Other faults throw InputError.
  using Fault = std::optional<std::string>;
  class Converter;

  std::string name_;
  Field field_;
  /// Set if the labels are read as needed.
  std::shared_ptr<const Converter> converter_;
  /// Otherwise, one row for each example, of the field's type, and the faults of bad examples.
  Tensor rows_;
  std::map<std::int64_t, std::string> faults_;
};

}  // namespace lockstep::data
