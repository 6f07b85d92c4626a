// Cuts files of text into pieces that can be tokenized apart.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/data/text.hpp>

#include "data/distributed.hpp"
#include "data/text/bpe.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {

/// The `TextOptions::text_encoding` that leaves the bytes as they are.
constexpr std::string_view no_encoding = "bytes";
/// A piece has about this size, unless no cut is possible there.
constexpr std::size_t text_piece_bytes = 256U << 10U;
constexpr std::size_t most_line_bytes = 16U << 20U;

/// Appends the text of a file's next bytes. An error says how to read them without decoding.
void decode_block(std::string_view bytes, io::TextDecoder& decoder, bool is_last,
                  std::string& text);

struct TextPiece {
  std::size_t file = 0;
  /// The number of its first line in that file, from 1.
  std::int64_t line = 1;
  std::string text;
};

/// Unpacks and decodes the files in turn. It cuts JSONL between lines, and a text only where that
/// changes no token. The pieces depend on nothing but the files and the tokenizer.
class PieceReader {
 public:
  /// It borrows the files and the encoder.
  PieceReader(const Paths& files, TextFormat format, std::string encoding,
              const TextEncoder& encoder);

  /// Returns nothing at the end. A fault in a file is thrown only after all that lies before it.
  std::optional<TextPiece> next(const Heartbeat& heartbeat);

 private:
  void open();
  /// Returns whether the file may have more.
  bool read_block();
  /// Each returns how much of the buffer may become a piece, which may be nothing. The buffer had
  /// `searched` bytes at the last try.
  std::size_t whole_lines(std::size_t searched) const;
  std::size_t whole_words(std::size_t searched) const;
  TextPiece take(std::size_t size);

  const Paths& files_;
  bool is_jsonl_;
  std::string encoding_;
  const TextEncoder& encoder_;
  std::size_t index_ = 0;
  std::int64_t line_ = 1;
  std::optional<io::InputFile> file_;
  std::optional<io::TextDecoder> decoder_;
  std::string block_;
  std::string buffer_;
  /// What is wrong with the file right after the buffer.
  std::string fault_;
};

}  // namespace lockstep::data
