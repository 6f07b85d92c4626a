// The steps before the merges, as Hugging Face's `tokenizers` takes them: added tokens are cut out
// of the text, and the rest is normalized and split into words.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/text/pattern.hpp"
#include "data/text/unicode.hpp"

namespace lockstep::data {

using WordVisitor = std::function<void(std::string_view)>;
using TokenVisitor = std::function<void(std::int32_t)>;

/// A token that is matched in the text as it is written, such as "<|endoftext|>".
struct AddedToken {
  std::int32_t id = 0;
  /// Whether it takes the white space on its left, and on its right.
  bool lstrip = false;
  bool rstrip = false;
  /// Whether it is not matched within a word.
  bool single_word = false;
  /// Whether it is matched after the text has been normalized.
  bool normalized = false;
};

class AddedTokens {
 public:
  /// Ignores a token without content.
  void add(const std::string& content, const AddedToken& token);
  /// Visits the tokens, leftmost and longest first, and the text between them.
  void split(std::string_view text, const WordVisitor& between, const TokenVisitor& visit) const;
  std::size_t longest() const { return longest_; }

 private:
  using Map = std::map<std::string, AddedToken, std::less<>>;

  const Map::value_type* longest_at_start(std::string_view text) const;

  Map tokens_;
  std::bitset<256> first_bytes_;
  std::size_t longest_ = 0;
};

/// One step that cuts each piece of text into smaller ones.
struct PreTokenizer {
  /// What becomes of a match.
  enum class Behavior : std::uint8_t {
    removed,
    isolated,
    merged_with_previous,
    merged_with_next,
    contiguous
  };

  /// It matches the pattern, or else each character that passes the test, or else nothing.
  std::optional<Pattern> pattern;
  bool (*test)(char32_t) = nullptr;
  Behavior behavior = Behavior::isolated;
  bool inverts = false;
  bool adds_prefix_space = false;
  /// After this step, later ones see the bytes as the vocabulary spells them.
  bool is_byte_level = false;
};

/// Any thread may use it.
struct WordSplitter {
  /// Those that are matched before the text is normalized, and after.
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::vector<Normalizer> normalizers;
  /// Exactly one of them is byte-level.
  std::vector<PreTokenizer> steps;

  std::string normalized(std::string_view text) const;
  /// Visits the words and added tokens in order. A byte that is not UTF-8 is a word of its own.
  void split(std::string_view text, const WordVisitor& word, const TokenVisitor& token) const;
};

}  // namespace lockstep::data
