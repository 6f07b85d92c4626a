// llm.c's files start with 256 i32: a magic number, a version, the token count, zeros. nanoGPT's
// are tokens and nothing else.
#include "data/text/tokens.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/core/range.hpp>
#include <lockstep/data/source.hpp>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/open_files.hpp"
#include "io/byte_order.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Every rank encodes the whole text, and holds its tokens.
constexpr std::size_t most_encoded_bytes = 1U << 30U;
constexpr std::int64_t header_bytes = 1024;
/// A fingerprint reads the start of this many equal stretches of a file.
constexpr std::int64_t samples = 64;
constexpr std::int64_t sample_bytes = 256 << 10;
/// Of a text that stays on disk, this much is checked against its encoding.
constexpr std::size_t most_checked_bytes = 16U << 20U;
constexpr std::string_view no_encoding = "bytes";

struct HeaderKind {
  std::uint64_t magic;
  std::uint64_t version;
  std::int64_t width;
};

constexpr std::array<HeaderKind, 2> header_kinds{{{20240520, 1, 2}, {20240801, 7, 4}}};

/// Where the tokens lie in a file.
struct Layout {
  std::int64_t offset;
  /// Bytes per token.
  std::int64_t width;
  std::int64_t count;
};

class TokensInMemory final : public Tokens {
 public:
  explicit TokensInMemory(std::vector<std::int32_t> tokens) : tokens_(std::move(tokens)) {}

  std::int64_t size() const override { return std::ssize(tokens_); }
  std::uint64_t fingerprint() const override {
    return hash_bytes(std::as_bytes(std::span(tokens_)));
  }
  void read(std::int64_t first, std::span<std::int32_t> to) const override {
    std::copy_n(&tokens_[first], to.size(), to.begin());
  }

 private:
  std::vector<std::int32_t> tokens_;
};

/// It reads rather than maps, so that a file that shrinks is an error and not a SIGBUS.
class TokensOnDisk final : public Tokens {
 public:
  TokensOnDisk(const fs::path& path, Layout layout, std::int64_t vocabulary)
      : files_({examine_file(path)}), layout_(layout), vocabulary_(vocabulary) {}

  std::int64_t size() const override { return layout_.count; }

  std::uint64_t fingerprint() const override {
    std::uint64_t hash = 0;
    std::vector<std::byte> sample;
    for (std::int64_t i = 0; i < samples; ++i) {
      const Range stretch = share_of(layout_.count * layout_.width, i, samples);
      sample.resize(std::min(stretch.size(), sample_bytes));
      files_.read(0, layout_.offset + stretch.begin, sample);
      hash = hash_bytes(sample, hash);
    }
    return hash;
  }

  void read(std::int64_t first, std::span<std::int32_t> to) const override {
    std::array<char, 8192> stored;
    const std::size_t width = layout_.width;
    while (!to.empty()) {
      const std::size_t count = std::min(to.size(), stored.size() / width);
      files_.read(0, layout_.offset + first * layout_.width,
                  std::as_writable_bytes(std::span(stored).first(count * width)));
      for (std::size_t i = 0; i < count; ++i, ++first) {
        to[i] = checked(io::little_endian({&stored[i * width], width}), first);
      }
      to = to.subspan(count);
    }
  }

 private:
  std::int32_t checked(std::uint64_t token, std::int64_t position) const {
    if (std::cmp_less(token, vocabulary_)) return static_cast<std::int32_t>(token);
    throw BadExample(
        fmt::format("{}, position {}: the token {} is outside the vocabulary, 0 to {}. Give the "
                    "tokenizer that made the file with --tokenizer, or its size with --classes.",
                    files_.files()[0].name, position, token, vocabulary_ - 1));
  }

  OpenFiles files_;
  Layout layout_;
  std::int64_t vocabulary_;
};

Layout layout_with_header(io::InputFile& file, const HeaderKind& kind) {
  const std::string header = file.read(header_bytes);
  const std::uint64_t version = io::little_endian(header.substr(4, 4));
  if (version != kind.version) {
    reject("it has version {} of llm.c's format {}, and only version {} is supported.", version,
           kind.magic, kind.version);
  }
  const auto count = static_cast<std::int64_t>(io::little_endian(header.substr(8, 4)));
  const std::int64_t needed = header_bytes + count * kind.width;
  if (file.size_on_disk() != needed) {
    reject("the file {}: its header counts {}, which make {}, and it has {}. Write it again.",
           file.size_on_disk() < needed ? "is cut off" : "is too long", plural(count, "token"),
           plural(needed, "byte"), format_count(file.size_on_disk()));
  }
  return {header_bytes, kind.width, count};
}

/// Any two ASCII letters make a u16 within GPT-2's vocabulary, so text would train in silence.
bool looks_like_text(std::string_view start) {
  const auto is_control = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  const auto is_ascii = [](unsigned char c) { return c < 0x80; };
  return start.size() >= 64 && std::none_of(start.begin(), start.end(), is_control) &&
         4 * std::count_if(start.begin(), start.end(), is_ascii) > 3 * std::ssize(start);
}

/// Whether every so many bytes are a token, whose upper bytes hold next to nothing. Read as u16,
/// those would be tokens too.
bool looks_wide(std::string_view start, std::size_t width) {
  constexpr std::size_t fewest_tokens = 8;
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t at = 0; at + width <= start.size(); at += width) {
    const std::uint64_t token = io::little_endian(start.substr(at, width));
    low = std::max(low, token & 0xFFFFU);
    high = std::max(high, token >> 16U);
  }
  // No vocabulary has a million tokens, and a small one never reaches the upper bytes.
  return start.size() >= fewest_tokens * width && (high == 0 ? low > 0 : high < 16 && low > 0xFF);
}

void check_is_narrow(std::string_view start, std::int64_t bytes) {
  for (const DType type : {DType::i64, DType::u32}) {
    const auto width = static_cast<std::int64_t>(size_of(type));
    if (bytes % width != 0 || !looks_wide(start, width)) continue;
    reject(
        "its tokens seem to have {} bytes each, and without a header they are taken for u16. Give "
        "--input-type {}, or --input-type u16 if they do have two.",
        width, to_string(type));
  }
}

/// Bare tokens have no signature, so other files must be told by theirs.
Layout layout_without_header(io::InputFile& file, const TextOptions& options) {
  constexpr std::string_view wanted = "a file of tokens";
  if (file.has_long_signature()) file.reject_kind(wanted);
  const std::int64_t bytes = file.size_on_disk();
  const std::string start = file.read(std::min(bytes, sample_bytes));
  const DType type = options.token_type.value_or(DType::u16);
  if (is_floating(type)) {
    reject("tokens are whole numbers, and not {}. Check --input-type.", to_string(type));
  }
  const auto width = static_cast<std::int64_t>(size_of(type));
  if (width > 1 && looks_like_text(std::string_view(start).substr(0, header_bytes))) {
    reject("this is text, not {}. Name it .txt, or give --format text.", wanted);
  }
  if (bytes % width != 0) {
    reject("it has an odd length, {}, and a token has {}. It is cut off, or is not {}.",
           plural(bytes, "byte"), width, wanted);
  }
  if (!options.token_type && !is_for_first_release(options)) check_is_narrow(start, bytes);
  return {0, width, bytes / width};
}

Layout layout_of(io::InputFile& file, const TextOptions& options) {
  if (file.is_gzipped())
    reject("tokens are read in place, so they cannot be gzipped. Unpack them.");
  const std::string_view magic = file.start().substr(0, 4);
  for (const HeaderKind& kind : header_kinds) {
    if (io::little_endian(magic) == kind.magic) return layout_with_header(file, kind);
    if (io::big_endian(magic) == kind.magic) {
      reject("it was written on a big-endian machine. Write it again on this one.");
    }
  }
  return layout_without_header(file, options);
}

/// The text of `bytes`, which are the start of a file or, with `is_whole`, all of it.
std::string decode(std::string_view bytes, io::TextDecoder& decoder, bool is_whole) {
  std::string text;
  try {
    decoder.decode(bytes, text);
    if (is_whole) decoder.finish(text);
  } catch (const io::BadText& error) {
    reject("{} To learn from its bytes as they are, give --encoding {}.", error.what(),
           no_encoding);
  }
  return text;
}

/// Checks the start of a file of UTF-8, and gives where its text begins.
std::int64_t start_of_text(io::InputFile& file) {
  const auto size = static_cast<std::size_t>(file.size_on_disk());
  const std::string start = file.read(std::min(size, most_checked_bytes));
  io::TextDecoder decoder("");
  decode(start, decoder, start.size() == size);
  return static_cast<std::int64_t>(decoder.mark_bytes());
}

}  // namespace

std::unique_ptr<Tokens> tokens_of_text(const fs::path& path, const TextOptions& options) {
  const Tokenizer& tokenizer = options.tokenizer;
  const std::string& encoding = options.text_encoding;
  const bool as_bytes =
      encoding == no_encoding || (encoding.empty() && is_for_first_release(options));
  return io::naming(path, [&]() -> std::unique_ptr<Tokens> {
    io::InputFile file(path);
    file.expect_text();
    if (tokenizer.is_bytes() && !file.is_gzipped() && (as_bytes || io::is_utf8(encoding))) {
      const std::int64_t bytes = file.size_on_disk();
      const std::int64_t start = as_bytes ? 0 : start_of_text(file);
      return std::make_unique<TokensOnDisk>(path, Layout{start, 1, bytes - start},
                                            tokenizer.vocabulary());
    }
    std::optional<std::string> text = file.read_rest(most_encoded_bytes);
    if (!text) {
      reject("over {} of text is too much to encode at every start. Make a token file of it.",
             format_bytes(most_encoded_bytes));
    }
    if (!as_bytes) {
      io::TextDecoder decoder(encoding);
      text = decode(*text, decoder, /*is_whole=*/true);
    }
    return std::make_unique<TokensInMemory>(tokenizer.encode(*text));
  });
}

std::unique_ptr<Tokens> tokens_of_file(const fs::path& path, std::int64_t vocabulary,
                                       const TextOptions& options) {
  return io::naming(path, [&] {
    io::InputFile file(path);
    const Layout layout = layout_of(file, options);
    return std::make_unique<TokensOnDisk>(path, layout, vocabulary);
  });
}

bool is_for_first_release(const TextOptions& options) {
  return options.like && !options.like->storage;
}

}  // namespace lockstep::data
