#include "data/files/classes.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/storage.hpp"

namespace lockstep::data {
namespace {

std::optional<std::int64_t> to_integer(std::string_view name) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), value);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return value;
}

bool has_all(const std::vector<std::string>& known, const std::vector<std::string>& names) {
  const std::set<std::string_view> set(known.begin(), known.end());
  return std::ranges::all_of(names, [&](const auto& name) { return set.contains(name); });
}

constexpr std::int64_t most_classes = std::numeric_limits<std::int32_t>::max();

double from_one_hot(std::span<const double> row) {
  const auto hot = std::find(row.begin(), row.end(), 1.0);
  if (hot == row.end() || std::count(row.begin(), row.end(), 0.0) != std::ssize(row) - 1) {
    reject(
        "its {} values are not one-hot, a single 1 among zeros. Give a class number per example, "
        "and check that the inputs and the labels are not swapped.",
        row.size());
  }
  return static_cast<double>(hot - row.begin());
}

std::int64_t trained_first_label(const OpenOptions& options) {
  return trained_storage(options).value_or(Storage()).first_label;
}

/// Whether stored numbers are to be looked up among the names of the trained model's classes.
bool are_class_names(const std::set<std::int64_t>& found, const OpenOptions& options) {
  const Encoding* const trained = trained_encoding(options);
  if (trained == nullptr || trained->classes.empty()) return false;
  if (options.first_label || trained_first_label(options) != 0) return false;
  if (options.like) return true;
  const std::set<std::string_view> names(trained->classes.begin(), trained->classes.end());
  const auto is_named = [&](std::int64_t label) { return names.contains(std::to_string(label)); };
  return !found.empty() && std::ranges::all_of(found, is_named);
}

std::int64_t resolve_first_label(const std::set<std::int64_t>& found, const OpenOptions& options,
                                 bool are_from_zero) {
  if (options.first_label) return *options.first_label;
  const std::int64_t trained = trained_first_label(options);
  if (options.like || found.empty()) return trained;
  const std::int64_t least = *found.begin();
  if (trained > 0 && least >= trained) return trained;
  if (least != 1 || are_from_zero || options.classes > 0 || uses_legacy_rules(options)) return 0;
  reject(
      "the labels run from 1 to {}, and none is 0. Give `OpenOptions::first_label = 1` if the "
      "classes are numbered from 1, or `OpenOptions::first_label = 0` if class 0 has no example "
      "here.",
      *found.rbegin());
}

}  // namespace

void sort_names(std::vector<std::string>& names) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  if (std::ranges::all_of(names, [](const auto& name) { return to_integer(name).has_value(); })) {
    std::ranges::stable_sort(names, {}, to_integer);
  }
}

Classes::Classes(std::vector<std::string> found, const OpenOptions& options)
    : count_(options.classes) {
  if (options.like && options.like->classes.empty()) {
    if (count_ > 0) return;
    for (const std::string& name : found) {
      const std::int64_t number = to_integer(name).value_or(-1);
      if (number < most_inferred_classes) count_ = std::max(count_, number + 1);
    }
    return;
  }
  sort_names(found);
  names_ = std::move(found);
  if (options.like) {
    names_ = options.like->classes;
  } else if (options.start_from && has_all(options.start_from->classes, names_) &&
             (count_ == 0 || count_ >= std::ssize(options.start_from->classes))) {
    names_ = options.start_from->classes;
  }
  if (count_ > 0 && count_ < std::ssize(names_)) {
    reject(
        "the data has {} classes, {}, but `OpenOptions::classes` is {}. Raise it, or leave it out.",
        format_count(std::ssize(names_)), format_list(names_), count_);
  }
  if (count_ == 0 && std::ssize(names_) > most_inferred_classes) {
    reject(
        "the labels name more than {} classes. If that is meant, give their count with "
        "`OpenOptions::classes`.",
        format_count(most_inferred_classes));
  }
  count_ = std::max(count_, std::ssize(names_));
  for (const std::string& name : names_) {
    numbers_.emplace(name, static_cast<std::int32_t>(numbers_.size()));
  }
}

std::int32_t Classes::number_of(std::string_view name) const {
  if (names_.empty()) {
    const std::int64_t number = to_integer(name).value_or(-1);
    if (number >= 0 && number < count_) return static_cast<std::int32_t>(number);
    reject(
        "the class \"{:.80}\" is not in the training data, whose classes are numbers from 0{}. Fix "
        "the label, or remove the example.",
        name, count_ > 0 ? fmt::format(" to {}", count_ - 1) : "");
  }
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  reject(
      "the class \"{:.80}\" is not in the training data, which has {}. Fix the label, or remove "
      "the example.",
      name, format_list(names_, 10));
}

ClassNumbers::ClassNumbers(const std::set<std::int64_t>& found, std::int64_t width,
                           const OpenOptions& options, bool are_from_zero)
    : count_(options.classes), is_count_given_(options.classes > 0) {
  if (count_ < 0 || count_ > most_classes) {
    reject("`OpenOptions::classes` must be from 1 to 2^31 - 1, not {}", count_);
  }
  if (const std::int64_t given = options.first_label.value_or(0);
      given < 0 || given > most_classes) {
    reject("`OpenOptions::first_label` must be from 0 to 2^31 - 1, not {}", given);
  }
  if (are_class_names(found, options)) {
    const OpenOptions like{.classes = count_, .like = *trained_encoding(options)};
    count_ = named_.emplace(std::vector<std::string>(), like).count();
    names_ = named_->names();
    return;
  }
  if (width == 1) first_label_ = resolve_first_label(found, options, are_from_zero);
  if (options.like) names_ = options.like->classes;
  if (is_count_given_) return;
  if (names_ && !names_->empty()) {
    count_ = std::ssize(*names_);
    is_count_given_ = true;
    return;
  }
  // A stored number is its class, even if some numbers below it never occur.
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
        "confirm their count with `OpenOptions::classes`.",
        stored, format_count(most_inferred_classes));
  }
  const std::int64_t last_label = first_label_ + count_ - 1;
  if (names_) {
    reject(
        "the class \"{}\" is not in the training data, whose classes are numbers from {} to {}. "
        "Fix the label, or give the label of the first class with `OpenOptions::first_label`.",
        stored, first_label_, last_label);
  }
  reject("the label {} is out of range: the classes are {} to {}. Fix the label, or {}.", stored,
         first_label_, last_label,
         number < 0         ? "lower `OpenOptions::first_label`"
         : stored == count_ ? "give `OpenOptions::first_label = 1` if they are numbered from 1, or "
                              "raise `OpenOptions::classes`"
                            : "raise `OpenOptions::classes`");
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
