#include "data/files/classes.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"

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
    reject("the data has {} classes, {}, but --classes is {}. Raise it, or leave it out.",
           format_count(std::ssize(names_)), format_list(names_), count_);
  }
  if (count_ == 0 && std::ssize(names_) > most_inferred_classes) {
    reject(
        "the labels name more than {} classes. If that is meant, give their count with --classes.",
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

}  // namespace lockstep::data
