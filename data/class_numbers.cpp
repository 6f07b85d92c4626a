#include "data/class_numbers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

constexpr std::int64_t most_classes = std::numeric_limits<std::int32_t>::max();

double from_one_hot(std::span<const double> row) {
  const auto hot = std::find(row.begin(), row.end(), 1.0);
  if (hot == row.end() || std::count(row.begin(), row.end(), 0.0) != std::ssize(row) - 1) {
    reject(
        "its {} values are not one-hot, a single 1 among zeros. Give a class number per example, "
        "and check that --data and --labels are not swapped.",
        row.size());
  }
  return static_cast<double>(hot - row.begin());
}

std::int64_t trained_first_label(const OpenOptions& options) {
  return trained_storage(options).value_or(Storage()).first_label;
}

bool go_by_name(const std::set<std::int64_t>& found, const OpenOptions& options) {
  const Encoding* const trained = trained_encoding(options);
  if (trained == nullptr || trained->classes.empty()) return false;
  if (options.first_label || trained_first_label(options) != 0) return false;
  if (options.like) return true;
  const std::set<std::string_view> names(trained->classes.begin(), trained->classes.end());
  const auto is_named = [&](std::int64_t label) { return names.contains(std::to_string(label)); };
  return !found.empty() && std::ranges::all_of(found, is_named);
}

std::int64_t settle_first_label(const std::set<std::int64_t>& found, const OpenOptions& options,
                                bool are_from_zero) {
  if (options.first_label) return *options.first_label;
  const std::int64_t trained = trained_first_label(options);
  if (options.like || found.empty()) return trained;
  const std::int64_t least = *found.begin();
  if (trained > 0 && least >= trained) return trained;
  if (least != 1 || are_from_zero || options.classes > 0 || reads_as_released(options)) return 0;
  reject(
      "the labels run from 1 to {}, and none is 0. Give --first-label 1 if the classes are "
      "numbered from 1, or --first-label 0 if class 0 has no example here.",
      *found.rbegin());
}

}  // namespace

ClassNumbers::ClassNumbers(const std::set<std::int64_t>& found, std::int64_t width,
                           const OpenOptions& options, bool are_from_zero)
    : count_(options.classes), is_count_given_(options.classes > 0) {
  if (count_ < 0 || count_ > most_classes) {
    reject("--classes must be from 1 to 2^31 - 1, not {}", count_);
  }
  if (const std::int64_t given = options.first_label.value_or(0);
      given < 0 || given > most_classes) {
    reject("--first-label must be from 0 to 2^31 - 1, not {}", given);
  }
  if (go_by_name(found, options)) {
    const OpenOptions like{.classes = count_, .like = *trained_encoding(options)};
    count_ = named_.emplace(std::vector<std::string>(), like).count();
    names_ = named_->names();
    return;
  }
  if (width == 1) first_label_ = settle_first_label(found, options, are_from_zero);
  if (options.like) names_ = options.like->classes;
  if (is_count_given_) return;
  if (names_ && !names_->empty()) {
    count_ = std::ssize(*names_);
    is_count_given_ = true;
    return;
  }
  // Numbers keep their places, even if some are not used.
  count_ = width;
  const auto beyond = found.lower_bound(first_label_ + most_inferred_classes);
  if (beyond != found.begin()) count_ = std::max(count_, *std::prev(beyond) - first_label_ + 1);
  if (options.start_from && first_label_ > 0 && first_label_ == trained_first_label(options)) {
    count_ = std::max(count_, std::ssize(options.start_from->classes));
  }
}

std::vector<std::string> ClassNumbers::names() const {
  if (names_) return *names_;
  std::vector<std::string> names;
  for (std::int64_t number = 0; first_label_ > 0 && number < count_; ++number) {
    names.push_back(std::to_string(first_label_ + number));
  }
  return names;
}

std::int32_t ClassNumbers::number_of(std::span<const double> label) const {
  const std::int64_t stored = stored_class(label);
  if (named_) return named_->number_of(std::to_string(stored));
  const std::int64_t number = stored - first_label_;
  if (number >= 0 && number < count_) return static_cast<std::int32_t>(number);
  if (number >= 0 && !is_count_given_) {
    reject(
        "the label {} would make more than {} classes. Number the classes 0, 1, 2 and so on, or "
        "confirm their count with --classes.",
        stored, format_count(most_inferred_classes));
  }
  const std::int64_t last_label = first_label_ + count_ - 1;
  if (names_) {
    reject(
        "the class \"{}\" is not in the training data, whose classes are numbers from {} to {}. "
        "Fix the label, or give the label of the first class with --first-label.",
        stored, first_label_, last_label);
  }
  reject("the label {} is out of range: the classes are {} to {}. Fix the label, or {}.", stored,
         first_label_, last_label,
         number < 0         ? "lower --first-label"
         : stored == count_ ? "give --first-label 1 if they are numbered from 1, or raise --classes"
                            : "raise --classes");
}

std::int64_t stored_class(std::span<const double> label) {
  const double number = label.size() == 1 ? label[0] : from_one_hot(label);
  if (number != std::trunc(number) || number < 0 || number > 0x1p53) {
    reject("the label {} is not a class. Number the classes 0, 1, 2 and so on{}.", number,
           number == -1 ? ": for -1 and +1, save (y > 0)" : "");
  }
  return static_cast<std::int64_t>(number);
}

}  // namespace lockstep::data
