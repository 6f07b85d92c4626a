#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// Turns text into tokens and back. Copies share their tables, and any thread may use them.
class LOCKSTEP_API Tokenizer {
 public:
  /// Each byte is a token.
  Tokenizer() = default;
  /// GPT-2's byte-pair encoding, from the folder's vocab.json and merges.txt.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Whether the folder has both of those files.
  static bool is_in(const std::filesystem::path& folder);

  /// Whether it is the default one, which has no files.
  bool is_bytes() const { return !pairs_; }
  /// One more than the largest token.
  std::int64_t vocabulary() const;
  /// Takes any bytes, UTF-8 or not. "<|endoftext|>" becomes that token, if there is one.
  std::vector<std::int32_t> encode(std::string_view text) const;
  /// Throws InputError for a token outside the vocabulary.
  std::string decode(std::span<const std::int32_t> tokens) const;
  /// Writes its files, if it has any, to a folder.
  void save(const std::filesystem::path& folder) const;

 private:
  class BytePairs;
  std::shared_ptr<const BytePairs> pairs_;
};

/// What a file of text holds.
enum class TextFormat : std::uint8_t {
  /// .txt is text, and .bin tokens.
  by_extension,
  text,
  /// llm.c's, with a header, or bare ones such as nanoGPT's.
  tokens,
};

struct TextOptions {
  /// The tokens that a model sees at once.
  std::int64_t context = 0;
  Tokenizer tokenizer;
  TextFormat format = TextFormat::by_extension;
  /// Of a text, by a name that iconv knows, or "bytes" to decode nothing. By default UTF-8.
  std::string text_encoding;
  /// Of tokens without a header. By default u16, and a file that seems wider is refused.
  std::optional<DType> token_type;
  /// That of the run which is resumed or used.
  std::optional<Encoding> like;
  /// The last share of the tokens, held out for validation.
  double validation = 0;
  /// The model's, for a token file, which does not tell its own: tokens from this number on are
  /// refused when they are read. With 0, and always for text, the tokenizer's counts instead.
  std::int64_t vocabulary = 0;
};

/// An example is a window of context + 1 tokens, at a stride of the context: the field "input" has
/// all but its last, and "label" all but its first.
LOCKSTEP_API Split open_text(const std::filesystem::path& path, const TextOptions& options);

}  // namespace lockstep::data
