#include "data/files/array_keys.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/ascii.hpp"
#include "core/fail.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {
namespace {

constexpr auto input_arrays = std::to_array<std::string_view>(
    {"x", "image", "images", "imgs", "input", "inputs", "data", "features", "arr_0"});
constexpr auto label_arrays =
    std::to_array<std::string_view>({"y", "label", "labels", "target", "targets", "arr_1"});
/// The words that mark a subset in an array's name, in order of preference.
constexpr auto training_words = std::to_array<std::string_view>({"train", ""});
constexpr auto test_words = std::to_array<std::string_view>({"val", "valid", "validation", "test"});

/// Returns the "x" of "x_train", "train_x" or "train/x", or an empty string if the name lacks the
/// word.
std::string strip_subset(std::string_view word, std::string_view name) {
  std::string lower = lower_case(name.substr(name.starts_with('/') ? 1 : 0));
  if (word.empty()) return lower;
  if (lower.starts_with(std::string(word) + '_') || lower.starts_with(std::string(word) + '/')) {
    return lower.substr(word.size() + 1);
  }
  if (lower.ends_with('_' + std::string(word))) {
    return lower.substr(0, lower.size() - word.size() - 1);
  }
  return {};
}

class ArrayChooser {
 public:
  ArrayChooser(const ArrayFile& file, const OpenOptions& options)
      : file_(file),
        options_(options),
        predicts_input_(options.windows.axis && options.label_key.empty()) {}

  ArrayChoice training_set() const {
    ArrayChoice choice;
    for (const std::string& key : input_keys(options_)) {
      ChannelNames& names = choice.inputs.emplace_back(channels_of(key));
      for (std::string& name : names) name = training_input(name);
    }
    if (!options_.labelled) return choice;
    // The labels are those of the inputs' own set.
    const std::string& first = choice.inputs[0][0];
    std::string_view set = strip_subset("train", first).empty() ? "" : "train";
    for (const std::string_view word : test_words) {
      if (!strip_subset(word, first).empty()) set = word;
    }
    choice.labels = predicts_input_ ? choice.inputs[0] : channels_of(options_.label_key);
    for (std::string& name : choice.labels) {
      if (!has(name)) name = require(KeyKind::label, name, find(KeyKind::label, name, set));
    }
    choice.mask = mask_of(set);
    return choice;
  }

  std::optional<ArrayChoice> test_set() const {
    const std::vector<std::string> keys = input_keys(options_);
    const std::string first_input = channels_of(keys[0])[0];
    const ChannelNames labels = channels_of(options_.label_key);
    const bool needs_labels = options_.labelled && !predicts_input_;
    // A key that is an array's full name chooses the only set.
    if (has(first_input) || (needs_labels && has(labels[0]))) return std::nullopt;
    for (const std::string_view word : test_words) {
      if (!find(KeyKind::input, first_input, word)) continue;
      if (needs_labels && !find(KeyKind::label, labels[0], word)) continue;
      ArrayChoice choice;
      for (const std::string& key : keys) {
        choice.inputs.push_back(in_test_set(KeyKind::input, channels_of(key), word));
      }
      if (!options_.labelled) return choice;
      choice.labels = needs_labels ? in_test_set(KeyKind::label, labels, word) : choice.inputs[0];
      choice.mask = mask_of(word);
      return choice;
    }
    return std::nullopt;
  }

 private:
  bool has(const std::string& name) const { return !name.empty() && file_.has(name); }

  /// Splits a key at its plus signs, unless they are part of an array's name.
  ChannelNames channels_of(const std::string& key) const {
    const auto names_it = [&](const std::string& name) {
      return strip_subset("train", name) == lower_case(key);
    };
    if (key.find('+') == key.npos || has(key)) return {key};
    ChannelNames names = split_at('+', key);
    if (std::ranges::all_of(names, [&](const std::string& name) { return has(name); }))
      return names;
    const bool is_one_name =
        std::ranges::count(names, "") > 0 || std::ranges::any_of(file_.names(), names_it);
    return is_one_name ? ChannelNames{key} : names;
  }

  /// Finds the only array that the key names, or else that has a usual name, in the subset that
  /// `word` marks.
  std::optional<std::string> find(KeyKind kind, const std::string& key,
                                  std::string_view word) const {
    const auto is_it = [&](const std::string& name) {
      const std::string rest = strip_subset(word, name);
      if (!key.empty()) return !word.empty() && rest == lower_case(key);
      return kind == KeyKind::input ? std::ranges::count(input_arrays, rest) > 0
                                    : std::ranges::count(label_arrays, rest) > 0;
    };
    const std::vector<std::string>& names = file_.names();
    if (std::ranges::count_if(names, is_it) != 1) return std::nullopt;
    return *std::ranges::find_if(names, is_it);
  }

  std::string require(KeyKind kind, const std::string& key,
                      const std::optional<std::string>& found) const {
    if (!found) reject_missing_key(kind, key, "array", file_.names());
    return *found;
  }

  std::string training_input(const std::string& key) const {
    if (has(key)) return key;
    std::optional<std::string> found;
    for (const std::string_view word : training_words) {
      if (!found) found = find(KeyKind::input, key, word);
    }
    if (!found && key.empty() && file_.names().size() == 1) found = file_.names()[0];
    return require(KeyKind::input, key, found);
  }

  ChannelNames in_test_set(KeyKind kind, ChannelNames keys, std::string_view word) const {
    for (std::string& key : keys) {
      // A later channel that belongs to neither set, such as a map of depths, serves both.
      if (&key != keys.data() && has(key) && !find(kind, key, word) &&
          strip_subset("train", key).empty()) {
        continue;
      }
      key = require(kind, fmt::format("{}_{}", key, word), find(kind, key, word));
    }
    return keys;
  }

  /// Throws InputError unless the subset has a mask, or the file one for all.
  std::string mask_of(std::string_view word) const {
    const std::string& key = options_.mask_key;
    if (key.empty() || (word.empty() && has(key))) return key;
    const std::string stem = strip_subset("train", key);
    if (const auto own = find(KeyKind::mask, stem.empty() ? key : stem, word)) return *own;
    if (!has(key)) reject_missing_key(KeyKind::mask, key, "array", file_.names());
    if (!stem.empty() && std::ranges::count(test_words, word) > 0) {
      reject("it has the mask {} for training, and no {}_{}. Add that array.", key, stem, word);
    }
    return key;
  }

  const ArrayFile& file_;
  const OpenOptions& options_;
  /// Without a key of their own, the labels of windows are later states of the first input.
  bool predicts_input_;
};

}  // namespace

std::vector<std::string> input_keys(const OpenOptions& options) {
  std::vector<std::string> keys(1);
  for (const char letter : options.input_key) {
    if (letter == ',') {
      keys.emplace_back();
    } else if (letter != ' ' || keys.size() == 1 || !keys.back().empty()) {
      keys.back() += letter;
    }
  }
  for (const std::string& key : keys) {
    if (keys.size() == 1 ||
        (!key.empty() && key != "label" && std::ranges::count(keys, key) == 1)) {
      continue;
    }
    reject(
        "`OpenOptions::input_key = {:?}` must give each input a name of its own, other than "
        "\"label\".",
        options.input_key);
  }
  return keys;
}

std::optional<ArrayChoice> choose_arrays(const ArrayFile& file, Subset subset,
                                         const OpenOptions& options) {
  const ArrayChooser chooser(file, options);
  return subset == Subset::test ? chooser.test_set() : chooser.training_set();
}

}  // namespace lockstep::data
