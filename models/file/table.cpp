// A key or a type may be spelled as PyTorch spells it, and an unknown one gets advice on what to
// write.
#include "models/file/table.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/ranges.h>

#include <lockstep/core/spelling.hpp>

#include "core/text.hpp"

namespace lockstep::models {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

/// PyTorch's and Keras's words, as `folded` gives them, each with Lockstep's word.
constexpr auto synonyms = std::to_array<Pair>({
    {"avgpool", "average_pool"},
    {"avgpool2d", "average_pool"},
    {"batchnorm1d", "batch_norm"},
    {"batchnorm2d", "batch_norm"},
    {"cat", "concatenate"},
    {"concat", "concatenate"},
    {"conv", "conv2d"},
    {"dense", "linear"},
    {"dim", "axis"},
    {"embeddingdim", "width"},
    {"eps", "epsilon"},
    {"inputs", "input"},
    {"kernelsize", "kernel"},
    {"layers", "layer"},
    {"maxpool2d", "max_pool"},
    {"mul", "multiply"},
    {"numclasses", "classes"},
    {"numheads", "heads"},
    {"outchannels", "channels"},
    {"outfeatures", "units"},
    {"p", "probability"},
    {"sequential", "block"},
    {"vocabsize", "vocabulary"},
});

constexpr std::string_view inferred = "It follows from the layer before, so leave it out.";
constexpr std::string_view in_loss = "The loss applies it to the last layer, so leave it out.";

/// Words that are neither ours nor misspelt, and what to do about each.
constexpr auto advice = std::to_array<Pair>({
    {"adaptive_avg_pool2d", "For an output of 1x1, use global_pool."},
    {"approximate", "The approximation with tanh is the type gelu_tanh."},
    {"classes", "It belongs at the top of the file, where a language model has vocabulary."},
    {"context", "It belongs at the top of a language model's file."},
    {"in_channels", inferred},
    {"in_features", inferred},
    {"inplace", "Memory is reused wherever it can be, so leave it out."},
    {"log_softmax", in_loss},
    {"multihead_attention",
     "Use a linear layer of three times the width, attention, and a linear layer."},
    {"normalized_shape", inferred},
    {"num_embeddings", "An embedding has a row for each token of the file's vocabulary."},
    {"num_features", inferred},
    {"softmax", in_loss},
});

std::string folded(std::string_view word) {
  for (const std::string_view prefix : {"torch.", "nn."}) {
    if (word.starts_with(prefix)) word.remove_prefix(prefix.size());
  }
  std::string letters;
  for (const char letter : word) {
    if (letter == '-' || letter == '_' || letter == ' ') continue;
    letters += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return letters;
}

/// Whether `typed` is `word` or PyTorch's name for it, whatever its case, dashes and underscores.
bool means(std::string_view typed, std::string_view word) {
  const std::string letters = folded(typed);
  return letters == folded(word) ||
         std::ranges::find(synonyms, Pair{letters, word}) != synonyms.end();
}

std::string remedy(std::string_view kind, std::string_view typed,
                   std::span<const std::string> known) {
  for (const auto& [word, sentence] : advice) {
    if (means(typed, word)) return std::string(sentence);
  }
  if (const auto meant = closest(typed, known)) return fmt::format("Did you mean {}?", *meant);

  return fmt::format("Here, the {} is one of: {}.", kind, fmt::join(known, ", "));
}

/// Says that `typed` is none of the `known` words of a kind, such as "key", and what to write.
std::string describe_unknown(std::string_view kind, std::string_view typed,
                             std::span<const std::string> known) {
  return fmt::format("unknown {} \"{:.60}\".\n{}", kind, typed, remedy(kind, typed, known));
}

std::string spell(const Entry& entry) {
  if (entry.kind == Entry::Kind::table) return "a table";
  if (entry.kind == Entry::Kind::list) return fmt::format("a list of {}", entry.items.size());
  if (const auto* flag = std::get_if<bool>(&entry.value)) return fmt::to_string(*flag);
  if (const auto* whole = std::get_if<std::int64_t>(&entry.value)) return fmt::to_string(*whole);
  if (const auto* real = std::get_if<double>(&entry.value))
    return fmt::format("the decimal number {}", *real);
  const auto* const text = std::get_if<std::string>(&entry.value);
  return text != nullptr ? fmt::format("the text \"{:.60}\"", *text) : "a date or time";
}

}  // namespace

bool Table::has_tables(std::string_view key) const {
  return std::ranges::any_of(entry_.items, [&](const Entry& item) {
    return means(item.key, key) &&
           std::ranges::count(item.items, Entry::Kind::table, &Entry::kind) > 0;
  });
}

bool Table::says(std::string_view key, std::string_view word) {
  const Entry* const entry = find(key);
  const auto* const text = entry != nullptr ? std::get_if<std::string>(&entry->value) : nullptr;
  if (text == nullptr) return false;
  if (!means(*text, word)) refuse(key, *entry, fmt::format("a number or \"{}\"", word));
  return true;
}

bool Table::flag(std::string_view key, bool fallback) {
  const Entry* const entry = find(key);
  if (entry == nullptr) return fallback;
  if (!std::holds_alternative<bool>(entry->value)) refuse(key, *entry, "true or false");
  return std::get<bool>(entry->value);
}

std::int64_t Table::integer(std::string_view key, Bounds bounds,
                            std::optional<std::int64_t> fallback) {
  const Entry* const entry = find(key, !fallback);
  return entry != nullptr ? integer_of(key, *entry, bounds) : fallback.value_or(bounds.least);
}

float Table::real(std::string_view key, float least, float most, std::optional<float> fallback) {
  const Entry* const entry = find(key, !fallback);
  if (entry == nullptr) return fallback.value_or(least);
  std::optional<double> number;
  if (const auto* real = std::get_if<double>(&entry->value)) number = *real;
  if (const auto* whole = std::get_if<std::int64_t>(&entry->value)) {
    number = static_cast<double>(*whole);
  }
  if (number && *number >= least && *number <= most) return static_cast<float>(*number);
  refuse(key, *entry, fmt::format("a number from {} to {}", least, most));
}

std::optional<std::string> Table::text(std::string_view key) {
  const Entry* const entry = find(key);
  if (entry == nullptr) return std::nullopt;
  return text_of(key, *entry);
}

std::optional<std::size_t> Table::choice(std::string_view key, std::span<const std::string> words) {
  const std::optional<std::string> typed = text(key);
  if (!typed) return std::nullopt;
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (means(*typed, words[index])) return index;
  }
  location(key).refuse("{}", describe_unknown(key, *typed, words));
}

std::vector<std::int64_t> Table::integers(
    std::string_view key, Bounds bounds, Bounds count,
    const std::optional<std::vector<std::int64_t>>& fallback) {
  const Entry* const entry = find(key, !fallback);
  if (entry == nullptr) return fallback.value_or(std::vector(count.least, bounds.least));
  const std::int64_t length = std::ssize(entry->items);
  if (entry->kind != Entry::Kind::list || length < count.least || length > count.most) {
    const std::string range = count.least < count.most ? fmt::format("{} to ", count.least) : "";
    refuse(key, *entry, fmt::format("a list of {}{} numbers in brackets", range, count.most));
  }
  std::vector<std::int64_t> numbers;
  for (const Entry& item : entry->items) numbers.push_back(integer_of(key, item, bounds));
  return numbers;
}

std::vector<std::string> Table::texts(std::string_view key) {
  const Entry* const entry = find(key);
  if (entry == nullptr) return {};
  if (entry->kind != Entry::Kind::list || entry->items.empty()) return {text_of(key, *entry)};
  std::vector<std::string> list;
  for (const Entry& item : entry->items) list.push_back(text_of(key, item));
  return list;
}

std::vector<Table> Table::tables(std::string_view key) {
  const Entry* const entry = find(key, true);
  if (entry == nullptr) return {};
  const std::string expected = fmt::format("[[{}]] tables, with two brackets", key);
  if (entry->kind != Entry::Kind::list || entry->items.empty()) refuse(key, *entry, expected);
  std::vector<Table> list;
  for (const Entry& item : entry->items) {
    if (item.kind != Entry::Kind::table) refuse(key, item, expected);
    list.emplace_back(item, file_);
  }
  return list;
}

void Table::finish() const {
  for (const Entry& item : entry_.items) {
    if (std::ranges::none_of(known_, [&](const auto& key) { return means(item.key, key); })) {
      Location{file_, item.line}.refuse("{}", describe_unknown("key", item.key, known_));
    }
  }
  if (!missing_.empty()) location().refuse("the key \"{}\" is missing", missing_[0]);
}

Location Table::location(std::string_view key) const {
  for (const Entry& item : entry_.items) {
    if (!key.empty() && means(item.key, key)) return {file_, item.line};
  }
  return {file_, entry_.line};
}

const Entry* Table::find(std::string_view key, bool required) {
  if (std::ranges::find(known_, key) == known_.end()) known_.emplace_back(key);
  const Entry* found = nullptr;
  for (const Entry& item : entry_.items) {
    if (!means(item.key, key)) continue;
    if (found != nullptr) {
      Location{file_, std::max(found->line, item.line)}.refuse(
          "\"{}\" and \"{}\" are the same key.\nGive only one of them.", found->key, item.key);
    }
    found = &item;
  }
  if (found == nullptr && required) missing_.emplace_back(key);
  return found;
}

std::int64_t Table::integer_of(std::string_view key, const Entry& entry, Bounds bounds) const {
  const auto* const number = std::get_if<std::int64_t>(&entry.value);
  if (number != nullptr && *number >= bounds.least && *number <= bounds.most) return *number;
  refuse(key, entry, fmt::format("a whole number from {} to {}", bounds.least, bounds.most));
}

std::string Table::text_of(std::string_view key, const Entry& entry) const {
  if (!std::holds_alternative<std::string>(entry.value)) refuse(key, entry, "text in quotes");
  return std::get<std::string>(entry.value);
}

void Table::refuse(std::string_view key, const Entry& found, std::string_view expected) const {
  Location{file_, found.line}.refuse("{}: expected {}, found {}", key, expected, spell(found));
}

}  // namespace lockstep::models
