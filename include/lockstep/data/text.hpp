// Tokenizers, and data sets of text for language models.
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
  /// Makes the tokenizer for which each byte is a token.
  Tokenizer() = default;
  /// Reads GPT-2's byte-pair encoding from the folder's vocab.json and merges.txt.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Whether the folder has both of those files.
  static bool is_in(const std::filesystem::path& folder);

  /// Whether each byte is a token. That tokenizer has no files.
  bool is_bytes() const { return !pairs_; }
  /// Returns the size of the vocabulary, which is one more than the largest token.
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
  /// A token file of llm.c, which has a header, or one without a header, such as nanoGPT's.
  tokens,
};

struct TextOptions {
  /// The context length: how many tokens the model sees at once.
  std::int64_t context = 0;
  Tokenizer tokenizer;
  TextFormat format = TextFormat::by_extension;
  /// The text's encoding, by a name that iconv knows, or "bytes" to decode nothing. The default is
  /// UTF-8.
  std::string text_encoding;
  /// The type of tokens without a header. The default is u16, and then a file whose tokens seem
  /// wider is refused.
  std::optional<DType> token_type;
  /// The encoding of the run that is resumed, evaluated or sampled from.
  std::optional<Encoding> like;
  /// The fraction of the tokens, at the end of the file, that is held out for validation.
  double validation = 0;
  /// The model's vocabulary size, for a token file. Tokens from this number on are refused when
  /// they are read. With 0, and always for a text, the tokenizer gives the size.
  std::int64_t vocabulary = 0;
};

/// Opens a text or a token file. An example is a window of context + 1 tokens, at a stride of the
/// context. The field "input" has all but its last token, and "label" all but its first.
LOCKSTEP_API Split open_text(const std::filesystem::path& path, const TextOptions& options);

}  // namespace lockstep::data
