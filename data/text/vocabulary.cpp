// vocab.json maps each token's spelling to its id. merges.txt has two spellings a line, the
// earliest merge first. A spelling has one visible character for each byte: "Ġthe" is " the".
#include "data/text/vocabulary.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "data/text/tokenizer_files.hpp"
#include "data/text/tokenizer_kind.hpp"
#include "io/atomic_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_tokens = 500'000;

/// Each byte's character in UTF-8: its own in Latin-1 if that is visible, else the next from
/// U+0100.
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

/// Such as <|endoftext|> or [PAD], which no merge makes.
bool is_special(std::string_view spelling) {
  return (spelling.starts_with('<') && spelling.ends_with('>')) ||
         (spelling.starts_with('[') && spelling.ends_with(']'));
}

/// Removes what comes before the first of the `separators`, and that one, and returns the former.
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

/// In quotes, short, and printable whatever the file held.
std::string shown(std::string_view spelling) {
  return nlohmann::json(spelling.substr(0, 60))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// An object of plain values.
nlohmann::json parse_map(std::string_view bytes) {
  using Event = nlohmann::json::parse_event_t;
  std::int64_t tokens = 0;
  return parse_json(bytes, [&](int depth, Event event, nlohmann::json& /*value*/) {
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
  const nlohmann::json json = parse_map(tokens_text_);

  const std::array<std::string, 256> alphabet = make_alphabet();
  std::unordered_map<std::string_view, char> byte_of;
  for (int byte = 0; byte < 256; ++byte) byte_of[alphabet[byte]] = static_cast<char>(byte);

  Spellings tokens;
  bytes_.resize(json.size());
  for (const auto& [spelling, id] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (spelling.empty()) reject("it has an empty token. {}", damage_remedy);
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= json.size()) {
      reject("the token {} needs an id from 0 to {}, as there are {}. {}", shown(spelling),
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
        reject("line {} needs the token {}, which {} lacks. {}", number, shown(spelling),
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
        missing, shown(bytes_[missing]), tokens_file, other_kind_remedy);
  }
}

}  // namespace lockstep::data
