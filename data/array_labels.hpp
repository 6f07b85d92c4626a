// Turns an array of labels, and its mask, into the field "label": a class, a row of targets, or a
// field of either. A label that does not count becomes -1 or NaN, which losses leave out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>

#include "data/files/classes.hpp"
#include "data/storage.hpp"

namespace lockstep::data {

/// An array whose first dimension counts examples, and what messages call it.
struct NamedArray {
  std::string name;
  Tensor values;
};

struct StoredLabels : NamedArray {
  /// It is 0 where a label does not count.
  std::optional<NamedArray> mask = {};
};

/// What the ranks tell each other about a file's labels.
struct LabelSummary {
  /// The stored shape of one example's labels, if they are a field, and otherwise a scalar's.
  Shape field;
  /// How many numbers one label has. It is 1 for a field.
  std::int64_t width = 0;
};

/// Refuses an array whose shape is not that of labels, and adds its class numbers to `found`.
/// `input` is the stored shape of one example's input.
LabelSummary summarize_labels(const StoredLabels& labels, const Shape& input,
                              const OpenOptions& options, std::set<std::int64_t>& found);

/// The field "label" of every example.
class Labels {
 public:
  /// Without `classes`, the labels are values.
  Labels(const StoredLabels& stored, const InputFormat& format,
         const std::optional<ClassNumbers>& classes, const OpenOptions& options);

  const Field& field() const { return field_; }
  std::uint64_t hash(std::uint64_t seed) const;
  /// Throws BadExample if a label that counts is not finite.
  void read(std::int64_t example, void* to) const;

 private:
  void fill_classes(const StoredLabels& stored, const ClassNumbers& classes);
  void fill_class_fields(const StoredLabels& stored, const ClassNumbers& classes,
                         const OpenOptions& options);
  void fill_values(const StoredLabels& stored, const InputFormat& format,
                   const OpenOptions& options);

  std::string name_;
  Field field_;
  /// One row for each example, of the field's type.
  Tensor rows_;
  /// What is wrong with each bad example.
  std::map<std::int64_t, std::string> faults_;
};

}  // namespace lockstep::data
