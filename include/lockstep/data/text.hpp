// Tokenizers, and data sets of text for language models.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

struct BytePairs;

/// Turns text into tokens and back. Copies share their tables, and any thread may use them.
class LOCKSTEP_API Tokenizer {
 public:
  /// Makes the tokenizer for which each byte is a token.
  Tokenizer() = default;
  /// Reads a byte-level byte-pair encoding from the folder's tokenizer.json, or else from its
  /// vocab.json and merges.txt. Throws InputError for any other kind of tokenizer.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Whether the folder has tokenizer.json, or both of the other two files.
  static bool is_in(const std::filesystem::path& folder);
  /// Returns every name that files() may have.
  static std::span<const char* const> file_names();

  /// Whether each byte is a token.
  bool is_bytes() const { return !pairs_; }
  /// Returns the size of the vocabulary, which is one more than the largest token.
  std::int64_t vocabulary() const;
  /// Takes any bytes, UTF-8 or not. An added token in the text, such as "<|endoftext|>", becomes
  /// that token. Nothing is put before or after the text.
  std::vector<std::int32_t> encode(std::string_view text) const;
  /// Throws InputError for a token outside the vocabulary.
  std::string decode(std::span<const std::int32_t> tokens) const;

  /// Returns the special tokens that the tokenizer's template puts before a text.
  std::vector<std::int32_t> leading_tokens() const;
  /// Returns what ends an example: the end token, or nothing if the files name none. For the byte
  /// tokenizer, these are the bytes of "<|endoftext|>".
  std::vector<std::int32_t> end_tokens() const;
  /// Whether this is the end token, or an eos_token_id of generation_config.json or config.json.
  bool ends_text(std::int32_t token) const;

  /// Returns the contents of its files by name. In another folder they give the same tokenizer,
  /// also to transformers. For the byte tokenizer, they make each byte its own token.
  std::map<std::string, std::string> files() const;
  /// Writes files() to a folder. The byte tokenizer writes nothing.
  void save(const std::filesystem::path& folder) const;

 private:
  friend class TextEncoder;
  std::shared_ptr<const BytePairs> pairs_;
};

/// What a file of text holds.
enum class TextFormat : std::uint8_t {
  /// .txt is text, and .bin tokens. .jsonl, .ndjson and .json are JSONL, also with .gz after them.
  by_extension,
  text,
  /// A token file of llm.c, which has a header, or one without a header, such as nanoGPT's.
  tokens,
  /// A JSON object on each line, with the key "text", or with "prompt" and "completion".
  jsonl,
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
  /// The fraction that is held out for validation: of the tokens, at the end of the file, or of
  /// the examples of JSONL.
  double validation = 0;
  /// The model's vocabulary size, for a token file. Tokens from this number on are refused when
  /// they are read. With 0, and always for a text, the tokenizer gives the size.
  std::int64_t vocabulary = 0;
  /// For JSONL: several examples share a row, and the field "positions" tells them apart.
  bool packs = false;
  /// For JSONL: if this is above 0, `context` is only a limit. The rows are then as long as the
  /// smallest power of two, from this number on, that holds the longest example.
  std::int64_t least_context = 0;
  /// For JSONL: draws the examples that are held out.
  std::uint64_t seed = 0;
  /// The ranks that share the work of tokenizing.
  Peers peers;
  /// The folder that keeps the tokens, as in OpenOptions.
  std::filesystem::path cache;
  /// For JSONL: the keys of a line's prompt and completion, in any letter case.
  std::string prompt_key = "prompt";
  std::string completion_key = "completion";
  /// For JSONL: the files of the validation set. They are left out, unless no other would remain.
  Paths validation_files = {};
  /// For JSONL: the most tokens that the model can see, so that no message advises a longer
  /// context. With 0, there is no limit.
  std::int64_t model_limit = 0;
};

/// Opens a text, a token file, or JSONL, which may be several files, folders or patterns. Every
/// rank of `peers` must call it. The fields "input" and "label" are i32 [context].
///
/// A row of a text or a token file is a window of context + 1 tokens, at a stride of the context.
/// "input" has all but its last token, and "label" all but its first.
///
/// An example of JSONL is the leading tokens, the text or the prompt and the completion, and the
/// end tokens. The label of a leading token or a prompt's is -1. Padding has input 0 and label -1.
/// With `packs`, the fields are "input", "positions" and "label". Positions start at 0 in each
/// example, and are 0 in the padding.
LOCKSTEP_API Split open_text(const Paths& paths, const TextOptions& options);
LOCKSTEP_API Split open_text(const std::filesystem::path& path, const TextOptions& options);
LOCKSTEP_API Split open_text(std::initializer_list<std::filesystem::path> paths,
                             const TextOptions& options);

/// Returns the format that the files' names show, or by_extension if they show none. It asks no
/// other rank, and throws no InputError.
LOCKSTEP_API TextFormat text_format_of(const Paths& paths);

}  // namespace lockstep::data
