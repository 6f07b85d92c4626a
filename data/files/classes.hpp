#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// More than this are taken for a mistake, unless their count is given, since they size the model.
constexpr std::int64_t most_inferred_classes = 1'000'000;

/// Sorts names and removes repeats: as numbers if all are integers, and otherwise by their bytes.
void sort_names(std::vector<std::string>& names);

/// Numbers the classes that a data set names.
class Classes {
 public:
  /// From the names that all ranks found, in any order and with repeats. With `options.like`, the
  /// classes are those of the training set, and with `options.start_from` those of that run if it
  /// has them all. Throws InputError if `options.classes` is too few.
  Classes(std::vector<std::string> found, const OpenOptions& options);

  /// For the label's Field.
  std::int64_t count() const { return count_; }
  /// For the Encoding. Empty if the training set had class numbers, which the names then must be.
  const std::vector<std::string>& names() const { return names_; }
  /// For an unknown class it throws InputError with the cause, to which the caller adds the place.
  /// Call it at open for every name that was found.
  std::int32_t number_of(std::string_view name) const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::int32_t, std::less<>> numbers_;
  std::int64_t count_ = 0;
};

}  // namespace lockstep::data
