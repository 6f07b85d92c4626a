// Maps the labels that files hold, names or numbers, to the model's class numbers from 0. The
// caller adds the file or the example to any InputError.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// The class count sizes the model, so more classes than this are taken for a mistake, unless the
/// options give the count.
constexpr std::int64_t most_inferred_classes = 1'000'000;

/// Sorts names and removes duplicates: as numbers if all are integers, and otherwise by their
/// bytes.
void sort_names(std::vector<std::string>& names);

/// The classes of labels that are stored as names.
class Classes {
 public:
  /// `found` has the names that all ranks found, in any order. With `options.like`, the classes are
  /// those of the training set, and with `options.start_from` those of that run if it has them all.
  Classes(std::vector<std::string> found, const OpenOptions& options);

  std::int64_t count() const { return count_; }
  /// Empty if the training set had class numbers. Then the labels must spell such numbers.
  const std::vector<std::string>& names() const { return names_; }
  /// Refuses an unknown class. Call it for every name that was found, to fail before training.
  std::int32_t number_of(std::string_view name) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::int32_t, std::less<>> numbers_;
  std::int64_t count_ = 0;
};

/// The classes of labels that are stored as numbers or as one-hot rows.
class ClassNumbers {
 public:
  /// `found` has the stored numbers of all ranks, unless the options give the class count. A label
  /// has `width` numbers. It refuses labels that start at 1 as ambiguous, unless they
  /// `are_from_zero`.
  ClassNumbers(const std::set<std::int64_t>& found, std::int64_t width, const OpenOptions& options,
               bool are_from_zero = false);

  std::int64_t count() const { return count_; }
  /// Returns the stored label of class 0.
  std::int64_t first_label() const { return first_label_; }
  /// Classes that are not numbered from 0 have their stored labels as names.
  std::vector<std::string> names() const;
  std::int32_t number_of(std::span<const double> label) const;

 private:
  /// Set if the trained model's classes have names. Then the stored numbers are read as names too.
  std::optional<Classes> named_;
  /// The names of the trained model's classes.
  std::optional<std::vector<std::string>> names_;
  std::int64_t first_label_ = 0;
  std::int64_t count_ = 0;
  bool is_count_given_ = false;
};

/// Returns the label's value, which must be a whole number from 0, or the index of a one-hot
/// row's 1.
std::int64_t stored_class(std::span<const double> label);

}  // namespace lockstep::data
