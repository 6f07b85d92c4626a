#include "data/text/vocabulary.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/text/unicode.hpp"

namespace lockstep::data {
namespace {

constexpr std::int64_t most_tokens = 500'000;

/// A byte is spelt as its own character in Latin-1 if that is visible, and else as the next free
/// one from U+0100 on.
struct Alphabet {
  std::array<char32_t, 256> letters{};
  /// The byte of each letter, or -1.
  std::array<int, 0x200> bytes{};

  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      letters[byte] = visible ? static_cast<char32_t>(byte) : spare++;
      bytes[letters[byte]] = byte;
    }
  }
};

constexpr Alphabet alphabet;

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) append_character(alphabet.letters[byte], spelling);
  return spelling;
}

std::string bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const char32_t letter = take_character(spelling);
    if (letter < alphabet.bytes.size() && alphabet.bytes[letter] >= 0) {
      bytes += static_cast<char>(alphabet.bytes[letter]);
    } else {
      append_character(letter, bytes);
    }
  }
  return bytes;
}

std::string quote_token(std::string_view spelling) {
  return fmt::format("{:?}", spelling.substr(0, 60));
}

Vocabulary::Vocabulary(const nlohmann::json& ids) {
  if (!ids.is_object()) reject("it does not map tokens to their ids. {}", damaged_tokenizer_remedy);
  if (std::ssize(ids) > most_tokens) {
    reject("it has more than {} tokens, which is the limit.", format_count(most_tokens));
  }
  bytes_.resize(ids.size());
  by_spelling_.reserve(ids.size());
  merges_.reserve(ids.size());
  for (const auto& [spelling, id] : ids.get_ref<const nlohmann::json::object_t&>()) {
    if (spelling.empty()) reject("it has an empty token. {}", damaged_tokenizer_remedy);
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= ids.size()) {
      reject("the token {} needs an id from 0 to {}, as there are {}. {}", quote_token(spelling),
             size() - 1, plural(size(), "token"), damaged_tokenizer_remedy);
    }
    const auto token = id.get<std::int32_t>();
    if (!bytes_[token].empty()) {
      reject("two tokens have the id {}. {}", token, damaged_tokenizer_remedy);
    }
    bytes_[token] = bytes_of_spelling(spelling);
    by_spelling_.emplace(spelling, token);
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] =
        find(spell_bytes(std::string(1, static_cast<char>(byte)))).value_or(no_token);
  }
}

void Vocabulary::add_merge(const std::string& left, const std::string& right, std::string_view what,
                           std::int32_t rank) {
  const auto required = [&](const std::string& spelling) {
    if (const std::optional<std::int32_t> token = find(spelling)) return *token;
    reject("{} {} needs the token {}, which the vocabulary lacks. {}", what, rank,
           quote_token(spelling), damaged_tokenizer_remedy);
  };
  const std::int32_t first = required(left);
  const std::uint64_t key = key_of(first, required(right));
  merges_[key] = {.rank = rank, .token = required(left + right)};
}

std::int32_t Vocabulary::append(std::string bytes) {
  bytes_.push_back(std::move(bytes));
  return static_cast<std::int32_t>(size() - 1);
}

void Vocabulary::set_unknown(std::int32_t token) {
  std::ranges::replace(byte_tokens_, no_token, token);
}

std::optional<std::int32_t> Vocabulary::find(const std::string& spelling) const {
  const auto found = by_spelling_.find(spelling);
  return found == by_spelling_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int> Vocabulary::missing_byte() const {
  const auto byte = std::ranges::find(byte_tokens_, no_token) - byte_tokens_.begin();
  return byte < 256 ? std::optional(static_cast<int>(byte)) : std::nullopt;
}

std::vector<std::int32_t> Vocabulary::merged_tokens() const {
  std::vector<std::int32_t> tokens;
  for (const auto& [key, merge] : merges_) tokens.push_back(merge.token);
  std::ranges::sort(tokens);
  return tokens;
}

}  // namespace lockstep::data
