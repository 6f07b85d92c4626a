#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/files/classes.hpp"

namespace lockstep::data {

/// The model's classes for labels that are stored as numbers or as one-hot rows. Errors are
/// InputErrors with the cause alone.
class ClassNumbers {
 public:
  /// `found` has the stored numbers of all ranks, unless the options give the class count. A label
  /// has `width` numbers. With `are_from_zero`, a least label of 1 raises no doubt.
  ClassNumbers(const std::set<std::int64_t>& found, std::int64_t width, const OpenOptions& options,
               bool are_from_zero = false);

  /// For the label's Field.
  std::int64_t count() const { return count_; }
  /// The stored label of class 0.
  std::int64_t first_label() const { return first_label_; }
  /// For the Encoding. Classes that are not numbered from 0 have their labels as names.
  std::vector<std::string> names() const;
  std::int32_t number_of(std::span<const double> label) const;

 private:
  /// Where the trained model's classes have names, the stored numbers are names too.
  std::optional<Classes> named_;
  /// The trained model's.
  std::optional<std::vector<std::string>> names_;
  std::int64_t first_label_ = 0;
  std::int64_t count_ = 0;
  bool is_count_given_ = false;
};

/// The whole number from 0 that a label is, or the place of a one-hot row's 1.
std::int64_t stored_class(std::span<const double> label);

}  // namespace lockstep::data
