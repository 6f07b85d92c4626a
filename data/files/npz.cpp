#include "data/files/npz.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {
namespace {

constexpr auto input_arrays = std::to_array<std::string_view>(
    {"x", "image", "images", "imgs", "input", "inputs", "data", "features", "arr_0"});
constexpr auto label_arrays =
    std::to_array<std::string_view>({"y", "label", "labels", "target", "targets", "arr_1"});
/// The words that mark a subset in an array's name, in order of preference.
constexpr auto training_words = std::to_array<std::string_view>({"train", ""});
constexpr auto test_words = std::to_array<std::string_view>({"val", "valid", "validation", "test"});
constexpr std::size_t most_arrays = 100'000;
/// Deflate never compresses by a higher ratio than this.
constexpr std::int64_t best_ratio = 1032;

/// Returns the "x" of "x_train" or "train_x", or an empty string if the name lacks the word.
std::string strip_subset(std::string_view word, std::string_view name) {
  std::string lower = lower_case(name);
  if (word.empty()) return lower;
  if (lower.starts_with(std::string(word) + '_')) return lower.substr(word.size() + 1);
  if (lower.ends_with('_' + std::string(word))) {
    return lower.substr(0, name.size() - word.size() - 1);
  }
  return {};
}

Tensor read_member(io::Archive& archive, std::int64_t bytes, std::int64_t packed_bytes) {
  std::vector<std::byte> start(std::min<std::int64_t>(bytes, io::most_npy_header_bytes + 16));
  start.resize(archive.read(start));
  io::InputFile file(start);
  const io::NpyHeader header = io::parse_npy_header(file);
  const std::size_t data_bytes = TensorView{header.dtype, header.shape}.bytes();
  if (std::cmp_not_equal(file.offset() + data_bytes, bytes) || bytes / best_ratio > packed_bytes) {
    reject("it is damaged: its header promises {}, which it does not hold. Save it again.",
           format_bytes(data_bytes));
  }
  try {
    Tensor stored(header.dtype, header.shape);
    const std::span<std::byte> rest = stored.bytes().subspan(file.read_some(stored.bytes()));
    std::array<std::byte, 1> beyond{};
    if (archive.read(rest) != rest.size() || archive.read(beyond) != 0) {
      reject("it is damaged: it has not the size that the archive states. Save it again.");
    }
    return io::arrange_npy(std::move(stored), header, /*booleans=*/DType::i8);
  } catch (const std::bad_alloc&) {
    reject("its {} do not fit in memory.", format_bytes(data_bytes));
  }
}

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

Npz::Npz(std::int64_t size, io::Archive::Read read) : size_(size), read_(std::move(read)) {
  io::Archive archive(io::Archive::Kind::npz, {0, size_}, read_);
  while (const std::optional<io::Archive::Member> member = archive.next()) {
    const std::string& name = member->name;
    if (name.ends_with(".npy") && !is_junk(name)) {
      names_.push_back(name.substr(0, name.size() - 4));
    }
    if (names_.size() > most_arrays) {
      reject("it has more than {} arrays, which is the limit.", format_count(most_arrays));
    }
  }
}

std::optional<std::string> Npz::find(KeyKind kind, std::string_view word) const {
  const auto is_usual = [&](const std::string& name) {
    const std::string rest = strip_subset(word, name);
    return kind == KeyKind::input ? std::ranges::count(input_arrays, rest) > 0
                                  : std::ranges::count(label_arrays, rest) > 0;
  };
  if (std::ranges::count_if(names_, is_usual) != 1) return std::nullopt;
  return *std::ranges::find_if(names_, is_usual);
}

bool Npz::has(std::string_view name) const {
  return !name.empty() && std::ranges::count(names_, name) > 0;
}

std::optional<std::string> Npz::find(KeyKind kind, const std::string& key,
                                     std::string_view word) const {
  if (key.empty()) return find(kind, word);
  const auto is_it = [&](const std::string& name) {
    return !word.empty() && strip_subset(word, name) == lower_case(key);
  };
  if (std::ranges::count_if(names_, is_it) != 1) return std::nullopt;
  return *std::ranges::find_if(names_, is_it);
}

std::string Npz::choose_mask(const std::string& key, std::string_view word) const {
  if (key.empty()) return "";
  const std::string stem = strip_subset("train", key);
  if (const auto own = find(KeyKind::mask, stem.empty() ? key : stem, word)) return *own;
  if (!has(key)) reject_missing_key(KeyKind::mask, key, "array", names_);
  if (!stem.empty() && std::ranges::count(test_words, word) > 0) {
    reject("it has the mask {} for training, and no {}_{}. Add that array.", key, stem, word);
  }
  return key;
}

std::optional<Npz::Choice> Npz::choose_test_set(const OpenOptions& options) const {
  const std::vector<std::string> keys = input_keys(options);
  // A key that is an array's full name chooses the only set.
  if (has(keys[0]) || (options.labelled && has(options.label_key))) return std::nullopt;
  for (const std::string_view word : test_words) {
    const auto first = find(KeyKind::input, keys[0], word);
    const auto labels = options.labelled ? find(KeyKind::label, options.label_key, word) : "";
    if (!first || !labels) continue;
    Choice choice{{}, *labels, options.labelled ? choose_mask(options.mask_key, word) : ""};
    for (const std::string& key : keys) {
      const std::optional<std::string> input = find(KeyKind::input, key, word);
      if (!input)
        reject_missing_key(KeyKind::input, fmt::format("{}_{}", key, word), "array", names_);
      choice.inputs.push_back(*input);
    }
    return choice;
  }
  return std::nullopt;
}

std::optional<Npz::Choice> Npz::choose(Subset subset, const OpenOptions& options) const {
  if (subset == Subset::test) return choose_test_set(options);
  Choice choice;
  for (const std::string& key : input_keys(options)) {
    std::optional<std::string> input = has(key) ? std::optional(key) : std::nullopt;
    for (const std::string_view word : training_words) {
      if (!input) input = find(KeyKind::input, key, word);
    }
    if (!input && key.empty() && names_.size() == 1) input = names_[0];
    if (!input) reject_missing_key(KeyKind::input, key, "array", names_);
    choice.inputs.push_back(*input);
  }
  if (!options.labelled) return choice;
  // The labels are those of the inputs' own set.
  std::string_view set = strip_subset("train", choice.inputs[0]).empty() ? "" : "train";
  for (const std::string_view word : test_words) {
    if (!strip_subset(word, choice.inputs[0]).empty()) set = word;
  }
  const std::string& key = options.label_key;
  const auto labels = has(key) ? std::optional(key) : find(KeyKind::label, key, set);
  if (!labels) reject_missing_key(KeyKind::label, key, "array", names_);
  choice.labels = *labels;
  choice.mask = choose_mask(options.mask_key, set);
  return choice;
}

Tensor Npz::read(const std::string& name) const {
  io::Archive archive(io::Archive::Kind::npz, {0, size_}, read_);
  try {
    while (const std::optional<io::Archive::Member> member = archive.next()) {
      if (member->name == name + ".npy") return read_member(archive, member->bytes.size(), size_);
    }
    reject("it is gone. Do not change the file during a run.");
  } catch (const InputError& error) {
    reject("array {:.80}: {}", name, error.what());
  }
}

}  // namespace lockstep::data
