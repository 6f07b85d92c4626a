// llm.c's files start with 256 i32: a magic number, a version, the token count, zeros. nanoGPT's
// are u16 tokens and nothing else.
#include "data/text/tokens.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/core/range.hpp>
#include <lockstep/data/source.hpp>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "io/byte_order.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Every rank encodes the whole text, and holds its tokens.
constexpr std::size_t most_encoded_bytes = 1U << 30U;
constexpr std::int64_t header_bytes = 1024;
/// A fingerprint reads the start of this many equal stretches of a file.
constexpr std::int64_t samples = 64;
constexpr std::int64_t sample_bytes = 256 << 10;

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
  TokensOnDisk(fs::path path, io::InputFile file, Layout layout, std::int64_t vocabulary)
      : path_(std::move(path)), file_(std::move(file)), layout_(layout), vocabulary_(vocabulary) {}

  std::int64_t size() const override { return layout_.count; }

  std::uint64_t fingerprint() const override {
    std::uint64_t hash = 0;
    std::vector<std::byte> sample;
    for (std::int64_t i = 0; i < samples; ++i) {
      const Range stretch = share_of(layout_.count * layout_.width, i, samples);
      sample.resize(std::min(stretch.size(), sample_bytes));
      io::naming(path_, [&] { file_.read_at(layout_.offset + stretch.begin, sample); });
      hash = hash_bytes(sample, hash);
    }
    return hash;
  }

  void read(std::int64_t first, std::span<std::int32_t> to) const override {
    // The stored tokens go to the front of `to`, and are widened in place from the back.
    const std::span<std::byte> stored = std::as_writable_bytes(to).first(to.size() * layout_.width);
    io::naming(path_, [&] { file_.read_at(layout_.offset + first * layout_.width, stored); });
    const std::string_view bytes(reinterpret_cast<const char*>(stored.data()), stored.size());
    for (std::size_t i = to.size(); i-- > 0;) {
      to[i] = static_cast<std::int32_t>(
          io::little_endian(bytes.substr(i * layout_.width, layout_.width)));
    }
    const auto bad = std::find_if(to.begin(), to.end(),
                                  [&](std::uint32_t token) { return token >= vocabulary_; });
    if (bad != to.end()) {
      throw BadExample(
          fmt::format("{}, position {}: the token {} is outside the vocabulary, 0 to {}. Give the "
                      "tokenizer that made the file with --tokenizer, or its size with --classes.",
                      path_.string(), first + (bad - to.begin()), static_cast<std::uint32_t>(*bad),
                      vocabulary_ - 1));
    }
  }

 private:
  fs::path path_;
  io::InputFile file_;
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

/// Bare tokens have no signature, so other files must be told by theirs.
Layout layout_without_header(io::InputFile& file) {
  constexpr std::string_view wanted = "a file of tokens";
  if (file.has_long_signature()) file.reject_kind(wanted);
  if (looks_like_text(file.read(std::min(file.size_on_disk(), header_bytes)))) {
    reject("this is text, not {}. Name it .txt, or give --format text.", wanted);
  }
  if (file.size_on_disk() % 2 != 0) {
    reject("it has an odd length, {}, and a token has two. It is cut off, or is not {}.",
           plural(file.size_on_disk(), "byte"), wanted);
  }
  return {0, 2, file.size_on_disk() / 2};
}

Layout layout_of(io::InputFile& file) {
  if (file.is_gzipped())
    reject("tokens are read in place, so they cannot be gzipped. Unpack them.");
  const std::string_view magic = file.start().substr(0, 4);
  for (const HeaderKind& kind : header_kinds) {
    if (io::little_endian(magic) == kind.magic) return layout_with_header(file, kind);
    if (io::big_endian(magic) == kind.magic) {
      reject("it was written on a big-endian machine. Write it again on this one.");
    }
  }
  return layout_without_header(file);
}

}  // namespace

std::unique_ptr<Tokens> tokens_of_text(const fs::path& path, const Tokenizer& tokenizer) {
  return io::naming(path, [&]() -> std::unique_ptr<Tokens> {
    io::InputFile file(path);
    file.expect_text();
    if (tokenizer.is_bytes() && !file.is_gzipped()) {
      const Layout layout{0, 1, file.size_on_disk()};
      return std::make_unique<TokensOnDisk>(path, std::move(file), layout, tokenizer.vocabulary());
    }
    const std::optional<std::string> text = file.read_rest(most_encoded_bytes);
    if (!text) {
      reject("over {} of text is too much to encode at every start. Make a token file of it.",
             format_bytes(most_encoded_bytes));
    }
    return std::make_unique<TokensInMemory>(tokenizer.encode(*text));
  });
}

std::unique_ptr<Tokens> tokens_of_file(const fs::path& path, std::int64_t vocabulary) {
  return io::naming(path, [&] {
    io::InputFile file(path);
    const Layout layout = layout_of(file);
    return std::make_unique<TokensOnDisk>(path, std::move(file), layout, vocabulary);
  });
}

}  // namespace lockstep::data
