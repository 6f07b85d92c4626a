#include "data/text/pieces.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/text/unicode.hpp"

namespace lockstep::data {
namespace {

constexpr std::size_t most_uncut_bytes = 1U << 30U;
/// If so many likely places in a block are no cut, the others will hardly be one.
constexpr int most_cut_tries = 64;

/// Whether a word is likely to end here. Within a run of digits or spaces, the words may depend on
/// where the run began, however far back that is.
bool is_likely_cut(std::string_view text, std::size_t at) {
  const auto is_blank = [](char byte) { return static_cast<unsigned char>(byte) <= ' '; };
  if (is_blank(text[at - 1])) return text[at - 1] == '\n' && !is_blank(text[at]);
  const std::string_view next = text.substr(at, 4);
  return is_blank(text[at]) ||
         (valid_utf8_prefix(next) > 0 && is_punctuation(first_character(next)));
}

}  // namespace

void decode_block(std::string_view bytes, io::TextDecoder& decoder, bool is_last,
                  std::string& text) {
  try {
    decoder.decode(bytes, text);
    if (is_last) decoder.finish(text);
  } catch (const io::BadText& error) {
    reject("{} To learn from its bytes as they are, give `TextOptions::text_encoding = {:?}`.",
           error.what(), no_encoding);
  }
}

PieceReader::PieceReader(const Paths& files, TextFormat format, std::string encoding,
                         const TextEncoder& encoder)
    : files_(files),
      is_jsonl_(format == TextFormat::jsonl),
      encoding_(std::move(encoding)),
      encoder_(encoder),
      block_(text_piece_bytes, '\0') {}

std::optional<TextPiece> PieceReader::next(const Heartbeat& heartbeat) {
  if (index_ == files_.size()) return std::nullopt;
  return io::naming(files_[index_], [&] {
    if (!file_) open();
    while (fault_.empty()) {
      heartbeat();
      const std::size_t searched = buffer_.size();
      const bool has_more = read_block();
      const std::size_t size = is_jsonl_ ? whole_lines(searched) : whole_words(searched);
      if (!has_more) {
        TextPiece last = take(buffer_.size());
        file_.reset();
        ++index_;
        return last;
      }
      if (size > 0) return take(size);
    }
    throw InputError(fault_);
  });
}

void PieceReader::open() {
  file_.emplace(files_[index_], io::InputFile::Empty::allowed);
  file_->expect_text();
  line_ = 1;
  decoder_.reset();
  // Lines of UTF-8 are checked by the rank that parses them, and not by all.
  if (encoding_ != no_encoding && !(is_jsonl_ && io::is_utf8(encoding_)))
    decoder_.emplace(encoding_);
}

bool PieceReader::read_block() {
  try {
    const std::size_t count = file_->read_some(std::as_writable_bytes(std::span(block_)));
    const std::string_view bytes(block_.data(), count);
    const bool is_last = count < block_.size();
    if (!decoder_) {
      buffer_ += bytes;
    } else if (!is_jsonl_) {
      decode_block(bytes, *decoder_, is_last, buffer_);
    } else {
      decoder_->decode(bytes, buffer_);
      if (is_last) decoder_->finish(buffer_);
    }
    return !is_last;
  } catch (const InputError& error) {
    fault_ = error.what();
    return true;
  }
}

std::size_t PieceReader::whole_lines(std::size_t searched) const {
  // Only the first line can be longer than a block.
  const std::size_t first_end = std::min(buffer_.find('\n', searched), buffer_.size());
  if (first_end > most_line_bytes) {
    reject(
        "line {}: it is over the limit of {}. Write one example on each line, and no JSON array.",
        line_, format_bytes(most_line_bytes));
  }
  return first_end == buffer_.size() ? 0 : buffer_.rfind('\n') + 1;
}

std::size_t PieceReader::whole_words(std::size_t searched) const {
  if (encoder_.reach() == 0) return buffer_.size();
  const auto without_reach = [&](std::size_t size) {
    return size - std::min(size, encoder_.reach());
  };
  int tries = 0;
  for (std::size_t at = without_reach(buffer_.size());
       at > without_reach(searched) && tries < most_cut_tries; --at) {
    if (!is_likely_cut(buffer_, at)) continue;
    if (encoder_.can_cut(buffer_, at)) return at;
    ++tries;
  }
  if (buffer_.size() > most_uncut_bytes) {
    reject("line {}: the tokenizer finds no end of a word in {}. Make a token file of the text.",
           line_, format_bytes(most_uncut_bytes));
  }
  return 0;
}

TextPiece PieceReader::take(std::size_t size) {
  TextPiece piece{index_, line_, buffer_.substr(0, size)};
  buffer_.erase(0, size);
  line_ += std::ranges::count(piece.text, '\n');
  return piece;
}

}  // namespace lockstep::data
