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
    {"adaptiveavgpool", "adaptive_average_pool"},
    {"adaptiveavgpool1d", "adaptive_average_pool"},
    {"adaptiveavgpool2d", "adaptive_average_pool"},
    {"adaptiveavgpool3d", "adaptive_average_pool"},
    {"adaptivemaxpool1d", "adaptive_max_pool"},
    {"adaptivemaxpool2d", "adaptive_max_pool"},
    {"adaptivemaxpool3d", "adaptive_max_pool"},
    {"avgpool", "average_pool"},
    {"avgpool1d", "average_pool"},
    {"avgpool2d", "average_pool"},
    {"avgpool3d", "average_pool"},
    {"batchnorm1d", "batch_norm"},
    {"batchnorm2d", "batch_norm"},
    {"batchnorm3d", "batch_norm"},
    {"bilinear", "linear"},
    {"cat", "concatenate"},
    {"concat", "concatenate"},
    {"conv", "conv2d"},
    {"dense", "linear"},
    {"dim", "axis"},
    {"dims", "axes"},
    {"div", "divide"},
    {"dropoutp", "dropout"},
    {"droppath", "stochastic_depth"},
    {"dropprob", "probability"},
    {"embeddingdim", "width"},
    {"eps", "epsilon"},
    {"headdim", "head_width"},
    {"hiddensize", "units"},
    {"inputs", "input"},
    {"instancenorm1d", "instance_norm"},
    {"instancenorm2d", "instance_norm"},
    {"instancenorm3d", "instance_norm"},
    {"iscausal", "causal"},
    {"kernelsize", "kernel"},
    {"keypaddingmask", "key_padding"},
    {"layers", "layer"},
    {"maxpool1d", "max_pool"},
    {"maxpool2d", "max_pool"},
    {"maxpool3d", "max_pool"},
    {"mul", "multiply"},
    {"negativeslope", "slope"},
    {"numclasses", "classes"},
    {"numgroups", "groups"},
    {"numheads", "heads"},
    {"numlayers", "layers"},
    {"outchannels", "channels"},
    {"outfeatures", "units"},
    {"outputsize", "size"},
    {"p", "probability"},
    {"resize", "interpolate"},
    {"rope", "rotary_embedding"},
    {"ropetheta", "base"},
    {"sequential", "block"},
    {"sub", "subtract"},
    {"trilinear", "linear"},
    {"upsample", "interpolate"},
    {"vocabsize", "vocabulary"},
    {"zeros", "constant"},
});

constexpr std::string_view inferred = "It follows from the layer before, so leave it out.";

/// Words that are neither ours nor misspelt, and what to do about each.
constexpr auto advice = std::to_array<Pair>({
    {"approximate", "The approximation with tanh is the type gelu_tanh."},
    {"attn_mask", "Write mask for one that allows, or additive_mask for one that is added."},
    {"batch_first", "Shapes leave out the batch, so leave it out."},
    {"classes", "It belongs at the top of the file, where a language model has vocabulary."},
    {"context", "It belongs at the top of a language model's file."},
    {"in_channels", inferred},
    {"in_features", inferred},
    {"inplace", "Memory is reused wherever it can be, so leave it out."},
    {"input_size", inferred},
    {"multihead_attention",
     "Use a linear layer of three times the width, attention, and a linear layer."},
    {"normalized_shape", inferred},
    {"num_channels", inferred},
    {"num_embeddings", "An embedding has a row for each token of the file's vocabulary."},
    {"num_features", inferred},
    {"num_key_value_heads", "It follows from the width of the keys, so leave it out."},
    {"return_sequences", "Write output = \"sequence\" or output = \"last\"."},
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

bool Table::has_text(std::string_view key) {
  const Entry* entry = find(key);
  if (entry != nullptr && entry->kind == Entry::Kind::list && !entry->items.empty())
    entry = entry->items.data();
  return entry != nullptr && std::holds_alternative<std::string>(entry->value);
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
  return static_cast<float>(real_of(key, *entry, least, most));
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

std::vector<std::int64_t> Table::each(std::string_view key, Bounds bounds, std::int64_t axes,
                                      std::optional<std::int64_t> fallback) {
  const Entry* const entry = find(key, !fallback);
  if (entry == nullptr) return {fallback.value_or(bounds.least)};
  std::vector<std::int64_t> numbers;
  for (const Entry& item : items_of(key, entry, axes))
    numbers.push_back(integer_of(key, item, bounds));
  return numbers;
}

std::vector<double> Table::reals(std::string_view key, double least, double most,
                                 std::int64_t axes) {
  std::vector<double> numbers;
  for (const Entry& item : items_of(key, find(key), axes))
    numbers.push_back(real_of(key, item, least, most));
  return numbers;
}

std::vector<std::pair<std::int64_t, std::int64_t>> Table::pairs(std::string_view key, Bounds bounds,
                                                                std::int64_t axes) {
  std::vector<std::pair<std::int64_t, std::int64_t>> numbers;
  for (const Entry& item : items_of(key, find(key), axes)) {
    const std::span<const Entry> halves = items_of(key, &item, 2);
    const std::int64_t first = integer_of(key, halves.front(), bounds);
    numbers.emplace_back(first, integer_of(key, halves.back(), bounds));
  }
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

void Table::require_one_of(std::initializer_list<std::string_view> keys) {
  std::vector<std::string_view> given;
  for (const std::string_view key : keys) {
    if (has(key)) given.push_back(key);
  }
  if (given.empty()) missing_.push_back(fmt::format("\"{}\"", fmt::join(keys, "\" or \"")));
  if (given.size() > 1) location(given[1]).refuse("give {} or {}, not both", given[0], given[1]);
}

void Table::finish() const {
  for (const Entry& item : entry_.items) {
    if (std::ranges::none_of(known_, [&](const auto& key) { return means(item.key, key); })) {
      Location{file_, item.line}.refuse("{}", describe_unknown("key", item.key, known_));
    }
  }
  if (!missing_.empty()) location().refuse("the key {} is missing", missing_[0]);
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
  if (found == nullptr && required) missing_.push_back(fmt::format("\"{}\"", key));
  return found;
}

std::int64_t Table::integer_of(std::string_view key, const Entry& entry, Bounds bounds) const {
  const auto* const number = std::get_if<std::int64_t>(&entry.value);
  if (number != nullptr && *number >= bounds.least && *number <= bounds.most) return *number;
  refuse(key, entry, fmt::format("a whole number from {} to {}", bounds.least, bounds.most));
}

double Table::real_of(std::string_view key, const Entry& entry, double least, double most) const {
  std::optional<double> number;
  if (const auto* real = std::get_if<double>(&entry.value)) number = *real;
  if (const auto* whole = std::get_if<std::int64_t>(&entry.value)) {
    number = static_cast<double>(*whole);
  }
  if (number && *number >= least && *number <= most) return *number;
  refuse(key, entry, fmt::format("a number from {:g} to {:g}", least, most));
}

std::span<const Entry> Table::items_of(std::string_view key, const Entry* entry,
                                       std::int64_t most) const {
  if (entry == nullptr) return {};
  if (entry->kind != Entry::Kind::list) return {entry, 1};
  if (entry->items.empty() || std::ssize(entry->items) > most) {
    refuse(key, *entry, fmt::format("a number, or a list of 1 to {}", most));
  }
  return entry->items;
}

std::string Table::text_of(std::string_view key, const Entry& entry) const {
  if (!std::holds_alternative<std::string>(entry.value)) refuse(key, entry, "text in quotes");
  return std::get<std::string>(entry.value);
}

void Table::refuse(std::string_view key, const Entry& found, std::string_view expected) const {
  Location{file_, found.line}.refuse("{}: expected {}, found {}", key, expected, spell(found));
}

}  // namespace lockstep::models
