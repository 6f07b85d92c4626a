#include "data/text/tokenizer_kind.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <system_error>

#include <nlohmann/json.hpp>

#include "data/text/tokenizer_files.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int most_depth = 16;
constexpr int most_kept_events = 10'000;
/// Among so many tokens of any real text, some are numbers of several digits.
constexpr std::int64_t large_vocabulary = 30'000;

bool has(const fs::path& folder, std::string_view name) {
  std::error_code unreachable;
  return fs::exists(folder / name, unreachable);
}

/// The steps that come before the merges. The rest of the file is not kept.
Json parse_steps(std::string_view bytes) {
  bool is_wanted = true;
  int kept = 0;
  return parse_json(bytes, [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key) {
      is_wanted = value == "normalizer" || value == "pre_tokenizer";
    }
    if (depth > most_depth || (is_wanted && ++kept > most_kept_events)) {
      reject("it does not describe a tokenizer. Copy it again, or remove it.");
    }
    return depth == 0 || is_wanted;
  });
}

/// The steps of a normalizer or a pre-tokenizer, which may be none, one or a sequence.
Json steps_of(const Json& description, const char* part, const char* sequence) {
  const Json step = description.is_object() ? description.value(part, Json()) : Json();
  if (step.is_null()) return Json::array();
  return step.is_object() && step.contains(sequence) ? step[sequence] : Json::array({step});
}

bool is_set(const Json& step, const char* key, const Json& value) {
  return step.is_object() && step.value(key, Json()) == value;
}

std::string type_of(const Json& step) {
  return step.is_object() ? step.value("type", Json()).dump() : "?";
}

bool is_digit(unsigned char letter) {
  return std::isdigit(letter) != 0;
}

}  // namespace

void check_described_kind(const fs::path& folder) {
  constexpr std::string_view file = "tokenizer.json";
  if (!has(folder, file)) return;
  io::naming(folder / file, [&] {
    const Json description = parse_steps(read_tokenizer_file(folder / file));
    for (const Json& step : steps_of(description, "normalizer", "normalizers")) {
      reject("this tokenizer changes the text first, by the step {:.40}. {}", type_of(step),
             other_kind_remedy);
    }
    for (const Json& step : steps_of(description, "pre_tokenizer", "pretokenizers")) {
      if (!is_set(step, "type", "ByteLevel") || is_set(step, "use_regex", false)) {
        reject("this tokenizer cuts text into other words than GPT-2's, by the step {:.40}. {}",
               type_of(step), other_kind_remedy);
      }
      if (is_set(step, "add_prefix_space", true)) {
        reject("this tokenizer puts a space before the text. {}", other_kind_remedy);
      }
    }
  });
}

void check_learnt_words(const fs::path& folder, const Vocabulary& vocabulary,
                        const WordSplitter& splitter) {
  // A run's own copy must keep giving the tokens that its model was trained on here.
  if (has(folder, "model.json")) return;
  const auto is_ascii = [](unsigned char letter) { return letter < 0x80; };
  const fs::path file = folder / Vocabulary::tokens_file;
  bool joins_digits = false;
  for (const std::int32_t token : vocabulary.merged_tokens()) {
    const std::string& text = vocabulary.bytes_of(token);
    // A part of a character, or of a word such as 'll, is not a word itself.
    if (text.starts_with('\'') || !std::ranges::all_of(text, is_ascii)) continue;
    joins_digits = joins_digits || is_digit(text.back());
    splitter.split(text, [&](std::string_view word) {
      if (word.size() == text.size()) return;
      reject(
          "{}: the token {:.60} spans several of GPT-2's words, so this tokenizer cuts text "
          "differently. {}",
          file.string(), Json(text).dump(), other_kind_remedy);
    });
  }
  if (!joins_digits && vocabulary.size() >= large_vocabulary) {
    reject("{}: no token has several digits, so this tokenizer cuts numbers into single digits. {}",
           file.string(), other_kind_remedy);
  }
}

}  // namespace lockstep::data
