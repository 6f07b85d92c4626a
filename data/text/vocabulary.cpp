// Reads a tokenizer's files, in bounded time and memory. vocab.json maps each token's spelling to
// its id. merges.txt has two spellings a line, the earliest merge first. A spelling has one visible
// character for each byte: "Ġthe" is " the".
//
// Many models have these two files, and yet split text into other words than GPT-2 does. Here they
// would get other tokens than they were trained on, so such tokenizers are refused.
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <nlohmann/json.hpp>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/text/bpe.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view damage_remedy = "Copy the tokenizer's files again, from the same model.";
constexpr std::string_view other_kind_remedy =
    "Only GPT-2's kind of tokenizer is supported. Encode the text with the model's own, and give "
    "the tokens as a .bin file.";

using Json = nlohmann::json;

std::string read_tokenizer_file(const std::filesystem::path& path) {
  constexpr std::size_t most_bytes = 12U << 20U;
  io::InputFile file(path);
  file.expect_text();
  std::optional<std::string> bytes = file.read_rest(most_bytes);
  if (!bytes) {
    reject("the file is over the limit of {}, which no tokenizer of GPT-2's kind nears.",
           format_bytes(most_bytes));
  }
  return std::move(*bytes);
}

/// `filter` sees each value as it is parsed, and so can refuse one before it takes up memory.
Json parse_json(std::string_view bytes, const Json::parser_callback_t& filter) {
  // On an error, the parser builds a message that spells out each line break since the last value.
  constexpr std::int64_t most_control_characters = 2'000'000;
  const std::string text = io::decode_text(bytes);
  Json json = Json::value_t::discarded;
  const auto is_control = [](unsigned char letter) { return letter < ' '; };
  if (std::ranges::count_if(text, is_control) <= most_control_characters) {
    json = Json::parse(text, filter, /*allow_exceptions=*/false);
  }
  if (json.is_discarded())
    reject("this is not JSON, or it is cut off or damaged. {}", damage_remedy);
  return json;
}

constexpr std::int64_t most_tokens = 500'000;

/// Returns the character that spells each byte, in UTF-8. That is the byte's own in Latin-1 if it
/// is visible, and else the next free one from U+0100 on.
std::array<std::string, 256> make_alphabet() {
  std::array<std::string, 256> alphabet;
  unsigned spare = 0x100;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const unsigned code = visible ? byte : spare++;
    if (code >= 0x80) alphabet[byte] += static_cast<char>(0xC0U | code >> 6U);
    alphabet[byte] += static_cast<char>(code < 0x80 ? code : 0x80U | (code & 0x3FU));
  }
  return alphabet;
}

/// The bytes that a spelling stands for. Special tokens may have other characters, which are kept.
std::string to_bytes(std::string_view spelling,
                     const std::unordered_map<std::string_view, char>& byte_of) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto found = byte_of.find(spelling.substr(0, 2));
    bytes += found == byte_of.end() ? spelling[0] : found->second;
    spelling.remove_prefix(found == byte_of.end() ? 1 : found->first.size());
  }
  return bytes;
}

/// Whether the token is one like <|endoftext|> or [PAD], which no merge makes.
bool is_special(std::string_view spelling) {
  return (spelling.starts_with('<') && spelling.ends_with('>')) ||
         (spelling.starts_with('[') && spelling.ends_with(']'));
}

/// Returns the text before the first separator, and removes both from `text`.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view take_word(std::string_view& line) {
  constexpr std::string_view blanks = " \t\r";
  line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
  return take_until(line, blanks);
}

/// Returns the start of a spelling in quotes, printable whatever the file held.
std::string quote_token(std::string_view spelling) {
  return fmt::format("{:?}", spelling.substr(0, 60));
}

/// Parses vocab.json, which must be one object of plain values.
Json parse_map(std::string_view bytes) {
  using Event = Json::parse_event_t;
  std::int64_t tokens = 0;
  return parse_json(bytes, [&](int depth, Event event, Json& /*value*/) {
    const bool is_nested =
        event == Event::array_start || (event == Event::object_start && depth > 0);
    if (is_nested || (event == Event::value && depth == 0)) {
      reject("it does not map tokens to their ids. {}", damage_remedy);
    }
    if (event == Event::key && ++tokens > most_tokens) {
      reject("it has more than {} tokens, which is the limit.", format_count(most_tokens));
    }
    return true;
  });
}

constexpr int most_depth = 16;
constexpr int most_kept_events = 10'000;
/// Among so many tokens of any real text, some are numbers of several digits.
constexpr std::int64_t large_vocabulary = 30'000;

bool has_file(const fs::path& folder, std::string_view name) {
  std::error_code unreachable;
  return fs::exists(folder / name, unreachable);
}

/// Parses only the normalizer and the pre-tokenizer of tokenizer.json.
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

/// Returns the steps of a normalizer or a pre-tokenizer, which may be none, one or a sequence.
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

/// Refuses a folder whose tokenizer.json, if it has one, describes another kind than GPT-2's.
void check_described_kind(const fs::path& folder) {
  constexpr std::string_view file = "tokenizer.json";
  if (!has_file(folder, file)) return;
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

}  // namespace

Vocabulary::Vocabulary(const fs::path& folder) {
  if (std::error_code unreachable; fs::is_regular_file(folder, unreachable)) {
    reject("{} is a file. Give the folder that holds {} and {}.", folder.string(), tokens_file,
           merges_file);
  }
  check_described_kind(folder);
  const Spellings tokens = io::naming(folder / tokens_file, [&] {
    tokens_text_ = read_tokenizer_file(folder / tokens_file);
    return parse_tokens();
  });
  io::naming(folder / merges_file, [&] {
    merges_text_ = read_tokenizer_file(folder / merges_file);
    parse_merges(tokens);
    check_all_made(tokens);
  });
}

void Vocabulary::save(const fs::path& folder) const {
  io::write_atomically(folder / tokens_file, tokens_text_);
  io::write_atomically(folder / merges_file, merges_text_);
}

std::vector<std::int32_t> Vocabulary::merged_tokens() const {
  std::vector<std::int32_t> tokens;
  for (const auto& [key, merge] : merges_) tokens.push_back(merge.token);
  std::ranges::sort(tokens);
  return tokens;
}

Vocabulary::Spellings Vocabulary::parse_tokens() {
  const Json json = parse_map(tokens_text_);

  const std::array<std::string, 256> alphabet = make_alphabet();
  std::unordered_map<std::string_view, char> byte_of;
  for (int byte = 0; byte < 256; ++byte) byte_of[alphabet[byte]] = static_cast<char>(byte);

  Spellings tokens;
  bytes_.resize(json.size());
  for (const auto& [spelling, id] : json.get_ref<const Json::object_t&>()) {
    if (spelling.empty()) reject("it has an empty token. {}", damage_remedy);
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= json.size()) {
      reject("the token {} needs an id from 0 to {}, as there are {}. {}", quote_token(spelling),
             size() - 1, plural(size(), "token"), damage_remedy);
    }
    const auto token = id.get<std::int32_t>();
    if (!bytes_[token].empty()) reject("two tokens have the id {}. {}", token, damage_remedy);
    bytes_[token] = to_bytes(spelling, byte_of);
    tokens.emplace(spelling, token);
    if (spelling == end_of_text_mark) end_of_text_ = token;
  }
  for (int byte = 0; byte < 256; ++byte) {
    const auto found = tokens.find(alphabet[byte]);
    if (found == tokens.end()) {
      reject("it has no token for the byte {}, so it cannot encode every text as GPT-2's does. {}",
             byte, other_kind_remedy);
    }
    byte_tokens_[byte] = found->second;
  }
  return tokens;
}

void Vocabulary::parse_merges(const Spellings& tokens) {
  const std::string text = io::decode_text(merges_text_);
  std::string_view rest = text;
  for (std::int32_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_until(rest, "\n");
    const std::string left(take_word(line));
    const std::string right(take_word(line));
    if (left.empty() || (number == 1 && left.starts_with("#version"))) continue;
    if (right.empty() || !take_word(line).empty()) {
      reject("line {} is not a pair of tokens. {}", number, damage_remedy);
    }
    const auto find = [&](const std::string& spelling) {
      const auto found = tokens.find(spelling);
      if (found == tokens.end()) {
        reject("line {} needs the token {}, which {} lacks. {}", number, quote_token(spelling),
               tokens_file, damage_remedy);
      }
      return found->second;
    };
    const std::int32_t first = find(left);
    const std::uint64_t key = key_of(first, find(right));
    merges_[key] = {.rank = number, .token = find(left + right)};
  }
}

// Without this, a cut-off list of merges would give other ids in silence.
void Vocabulary::check_all_made(const Spellings& tokens) const {
  std::vector<bool> made(bytes_.size());
  for (const std::int32_t token : byte_tokens_) made[token] = true;
  for (const auto& [key, merge] : merges_) made[merge.token] = true;
  for (const auto& [spelling, token] : tokens) made[token] = made[token] || is_special(spelling);
  const auto missing = std::find(made.begin(), made.end(), false) - made.begin();
  if (missing < size()) {
    reject(
        "no line makes token {}, {}. Either it is cut off or belongs to another {}, or the "
        "tokenizer has added tokens, which are not supported. {}",
        missing, quote_token(bytes_[missing]), tokens_file, other_kind_remedy);
  }
}

void check_learnt_words(const fs::path& folder, const Vocabulary& vocabulary,
                        const WordSplitter& splitter) {
  // A run's own copy is not checked, since its model was trained on the tokens that it gives here.
  if (has_file(folder, "model.json")) return;
  const auto is_ascii = [](unsigned char letter) { return letter < 0x80; };
  const fs::path file = folder / Vocabulary::tokens_file;
  bool joins_digits = false;
  for (const std::int32_t token : vocabulary.merged_tokens()) {
    const std::string& text = vocabulary.bytes_of(token);
    // A part of a character, or of a word such as 'll, is not a word itself.
    if (text.starts_with('\'') || !std::ranges::all_of(text, is_ascii)) continue;
    joins_digits = joins_digits || std::isdigit(text.back()) != 0;
    splitter.split(text, [&](std::string_view word) {
      if (word.size() == text.size()) return;
      reject(
          "{}: the token {} spans several of GPT-2's words, so this tokenizer cuts text "
          "differently. {}",
          file.string(), quote_token(text), other_kind_remedy);
    });
  }
  if (!joins_digits && vocabulary.size() >= large_vocabulary) {
    reject("{}: no token has several digits, so this tokenizer cuts numbers into single digits. {}",
           file.string(), other_kind_remedy);
  }
}

}  // namespace lockstep::data
