// A byte-level byte-pair encoding (BPE) as its files describe it, and the encoder that runs it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/core/range.hpp>
#include <lockstep/data/text.hpp>

#include "data/text/splitter.hpp"
#include "data/text/vocabulary.hpp"

namespace lockstep::data {

constexpr std::string_view end_of_text_mark = "<|endoftext|>";

struct BytePairs {
  Vocabulary vocabulary;
  WordSplitter splitter;
  /// The added tokens by their content. The splitter gets them when all files have been read.
  std::map<std::string, AddedToken> added;
  /// Whether a word that is in the vocabulary becomes that token, whatever the merges would make.
  bool ignores_merges = false;
  std::vector<std::int32_t> leading;
  std::optional<std::int32_t> end;
  /// The eos_token_id of config.json and generation_config.json.
  std::vector<std::int32_t> stops;
  std::map<std::string, std::string> files;

  /// Adds a token from its JSON, which is a string or an object, or gives it other flags.
  void add_token(const nlohmann::json& description);
};

/// Returns null if the folder holds the files of the byte tokenizer.
std::shared_ptr<const BytePairs> read_tokenizer(const std::filesystem::path& folder);
std::map<std::string, std::string> files_of_byte_tokenizer();

/// Fills in what a tokenizer.json describes. The caller adds the file's name to any InputError.
void read_tokenizer_json(const nlohmann::json& description, BytePairs& to);

/// Encodes texts on one thread, and remembers the tokens of their words.
class TextEncoder {
 public:
  explicit TextEncoder(const Tokenizer& tokenizer) : pairs_(tokenizer.pairs_) {}

  /// Appends the text's tokens.
  void encode(std::string_view text, std::vector<std::int32_t>& to);
  /// Returns how many bytes had no token since the last call.
  std::int64_t take_dropped_bytes() { return std::exchange(dropped_bytes_, 0); }

  /// How many bytes on each side `can_cut` looks at. With 0, any cut will do.
  std::size_t reach() const;
  /// Whether the text around `at` has the same words if it is cut there.
  bool can_cut(std::string_view text, std::size_t at) const;
  /// A hash that changes whenever the tokens of some text might.
  std::uint64_t fingerprint() const;

 private:
  /// A run of merged bytes, which is stored at the index of its first byte.
  struct Part {
    std::int32_t token;
    std::int32_t previous;
    std::int32_t next;
  };
  /// A merge's rank, and where its left part lies.
  using Candidate = std::pair<std::int32_t, std::int32_t>;
  struct WordHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void encode_word(std::string_view word, std::vector<std::int32_t>& to);
  void merge_word(std::string_view word, std::vector<std::int32_t>& to);
  const Vocabulary::Merge* merge_at(std::int32_t at) const;
  void enqueue(std::int32_t at);

  std::shared_ptr<const BytePairs> pairs_;
  std::vector<Part> parts_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
  /// Where `known_tokens_` has the tokens of each word.
  std::unordered_map<std::string, Range, WordHash, std::equal_to<>> known_words_;
  std::vector<std::int32_t> known_tokens_;
  std::int64_t dropped_bytes_ = 0;
};

}  // namespace lockstep::data
