// The one place where bytes become text, which is UTF-8 without a byte-order mark or a NUL. An
// encoding has a name that iconv knows, and no name means UTF-8. Nothing is guessed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/core/error.hpp>

namespace lockstep::io {

/// Bytes that are no text in their encoding. The message is "line N: " and the cause.
class BadText : public InputError {
 public:
  BadText(std::int64_t line, const std::string& cause);

  /// The message without the line, for a reader that can name the position better.
  std::string_view cause() const;
};

/// Decodes a stream of bytes, which may come in pieces that are cut anywhere. It throws BadText.
class TextDecoder {
 public:
  /// For a format that prescribes UTF-8, such as TOML or JSON.
  TextDecoder();
  /// For the user's data, in an encoding that the user names. Throws InputError for an unknown one.
  explicit TextDecoder(const std::string& encoding);

  /// Appends the text of the next bytes to `text`.
  void decode(std::string_view bytes, std::string& text);
  /// Checks that the bytes so far do not end within a character, and appends the last one where it
  /// was held back for an accent that might follow.
  void finish(std::string& text);
  /// The size in UTF-8 of the byte-order mark that was left out, or 0.
  std::size_t mark_bytes() const { return mark_bytes_; }

 private:
  struct Close {
    void operator()(void* converter) const;
  };

  void append(std::string_view decoded, std::string& text);

  std::unique_ptr<void, Close> converter_;
  /// What a BadText from this decoder says.
  std::string cause_;
  /// The start of a character whose end is in the next piece.
  std::string unfinished_;
  std::int64_t line_ = 1;
  std::size_t mark_bytes_ = 0;
  bool at_start_ = true;
};

/// A whole text at once, as the TextDecoder with the same arguments gives it.
std::string decode_text(std::string_view bytes);
std::string decode_text(std::string_view bytes, const std::string& encoding);

/// Whether files in this encoding can be read in place.
bool is_utf8(const std::string& encoding);

/// Returns UTF-8 text without its byte-order mark, if it has one.
std::string_view without_mark(std::string_view text);

/// The text of a UTF-8 file or pipe without its byte-order mark, or nothing if it has more than
/// `most_bytes`. Throws an InputError that names the file if it cannot be read or is not UTF-8.
std::optional<std::string> read_text_file(const std::filesystem::path& path,
                                          std::size_t most_bytes);

}  // namespace lockstep::io
