// Opens a text or a file of tokens, and cuts its tokens into windows for a language model. llm.c's
// files start with 256 i32: a magic number, a version, the token count, and zeros. nanoGPT's files
// are tokens and nothing else.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include <lockstep/core/range.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/data/text.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "data/files/open_files.hpp"
#include "data/files/remote.hpp"
#include "data/sampling/fingerprint.hpp"
#include "data/text/corpus.hpp"
#include "data/text/jsonl.hpp"
#include "data/text/pieces.hpp"
#include "io/byte_order.hpp"
#include "io/input_file.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Whether the file is for a run of release 0.1.0, which decoded no text and knew only u16 tokens.
bool is_for_legacy_run(const TextOptions& options) {
  return options.like && !options.like->storage;
}

constexpr std::int64_t header_bytes = 1024;
/// A fingerprint reads the start of this many equal stretches of a file.
constexpr std::int64_t samples = 64;
constexpr std::int64_t sample_bytes = 256 << 10;
/// This much of a text that stays on disk is checked against its encoding.
constexpr std::size_t most_checked_bytes = 16U << 20U;

struct HeaderKind {
  std::uint64_t magic;
  std::uint64_t version;
  std::int64_t width;
};

constexpr std::array<HeaderKind, 2> header_kinds{{{20240520, 1, 2}, {20240801, 7, 4}}};

/// Where the tokens lie in a file.
struct TokenLayout {
  std::int64_t offset;
  /// Bytes per token.
  std::int64_t width;
  std::int64_t count;
};

/// Reads the file rather than mapping it, so that a file that shrinks is an error and not a SIGBUS.
class TokensOnDisk final : public Tokens {
 public:
  TokensOnDisk(DataFile file, TokenLayout layout, std::int64_t vocabulary)
      : files_({std::move(file)}), layout_(layout), vocabulary_(vocabulary) {}

  std::int64_t size() const override { return layout_.count; }

  std::uint64_t fingerprint() const override {
    std::uint64_t hash = 0;
    std::vector<std::byte> sample;
    Lookahead ahead(samples, samples, [&](std::int64_t i) {
      const Range stretch = share_of(layout_.count * layout_.width, i, samples);
      const std::int64_t begin = layout_.offset + stretch.begin;
      files_.will_read(0, {begin, begin + std::min(stretch.size(), sample_bytes)});
    });
    for (std::int64_t i = 0; i < samples; ++i) {
      ahead.reach(i);
      const Range stretch = share_of(layout_.count * layout_.width, i, samples);
      sample.resize(std::min(stretch.size(), sample_bytes));
      files_.read(0, layout_.offset + stretch.begin, sample);
      hash = hash_bytes(sample, hash);
    }
    return hash;
  }

  void will_read(Range tokens) const override {
    files_.will_read(0, {layout_.offset + tokens.begin * layout_.width,
                         layout_.offset + tokens.end * layout_.width});
  }

  Reading reading() const override { return reading_of(files_.files()); }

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
    throw BadExample(fmt::format(
        "{}, position {}: the token {} is outside the vocabulary, 0 to {}. Give the tokenizer that "
        "made the file with `TextOptions::tokenizer`, or its size with `TextOptions::vocabulary`.",
        files_.files()[0].name, position, token, vocabulary_ - 1));
  }

  OpenFiles files_;
  TokenLayout layout_;
  std::int64_t vocabulary_;
};

TokenLayout layout_with_header(io::InputFile& file, const HeaderKind& kind) {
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

/// Whether the bytes look like tokens of this width, whose upper bytes are nearly all zero. Such a
/// file would also read as valid u16 tokens.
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
        "`TextOptions::token_type = DType::{}`, or `TextOptions::token_type = DType::u16` if they "
        "do have two.",
        width, to_string(type));
  }
}

/// Tokens without a header have no signature, so this can only rule out other kinds of file.
TokenLayout layout_without_header(io::InputFile& file, const TextOptions& options) {
  constexpr std::string_view wanted = "a file of tokens";
  if (file.has_long_signature()) file.reject_kind(wanted);
  const std::int64_t bytes = file.size_on_disk();
  const std::string start = file.read(std::min(bytes, sample_bytes));
  const DType type = options.token_type.value_or(DType::u16);
  if (is_floating(type)) {
    reject("tokens are whole numbers, and not {}. Check `TextOptions::token_type`.",
           to_string(type));
  }
  const auto width = static_cast<std::int64_t>(size_of(type));
  if (width > 1 && looks_like_text(std::string_view(start).substr(0, header_bytes))) {
    reject("this is text, not {}. Name it .txt, or give `TextOptions::format = TextFormat::text`.",
           wanted);
  }
  if (bytes % width != 0) {
    reject("it has an odd length, {}, and a token has {}. It is cut off, or is not {}.",
           plural(bytes, "byte"), width, wanted);
  }
  if (!options.token_type && !is_for_legacy_run(options)) check_is_narrow(start, bytes);
  return {0, width, bytes / width};
}

TokenLayout layout_of(io::InputFile& file, const TextOptions& options) {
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

/// Checks that a file starts as UTF-8, and returns the length of its byte order mark.
std::int64_t start_of_text(io::InputFile& file) {
  const auto size = static_cast<std::size_t>(file.size_on_disk());
  const std::string start = file.read(std::min(size, most_checked_bytes));
  io::TextDecoder decoder("");
  std::string text;
  decode_block(start, decoder, start.size() == size, text);
  return static_cast<std::int64_t>(decoder.mark_bytes());
}

/// Opens a text. If each stored byte is a token, it is read in place. Any other is tokenized into
/// the cache.
std::unique_ptr<Tokens> tokens_of_text(const fs::path& path, TextOptions options) {
  std::string& encoding = options.text_encoding;
  if (encoding.empty() && is_for_legacy_run(options)) encoding = no_encoding;
  const bool as_bytes = encoding == no_encoding;
  TokenLayout layout{};
  const auto needs = on_each_rank(options.peers, [&](const Heartbeat&) {
    return io::naming(path, [&]() -> std::string {
      io::InputFile file(path);
      file.expect_text();
      if (!options.tokenizer.is_bytes() || file.is_gzipped() ||
          !(as_bytes || io::is_utf8(encoding))) {
        return "tokens";
      }
      const std::int64_t bytes = file.size_on_disk();
      const std::int64_t start = as_bytes ? 0 : start_of_text(file);
      layout = {start, 1, bytes - start};
      return "";
    });
  });
  if (!std::ranges::all_of(needs, &std::string::empty)) {
    return tokenize({path}, TextFormat::text, options);
  }
  return std::make_unique<TokensOnDisk>(examine_file(path, options.peers), layout,
                                        options.tokenizer.vocabulary());
}

/// Opens a token file of llm.c or nanoGPT. Reading refuses tokens from `vocabulary` on.
std::unique_ptr<Tokens> tokens_of_file(const fs::path& path, std::int64_t vocabulary,
                                       const TextOptions& options) {
  TokenLayout layout{};
  on_each_rank(options.peers, [&](const Heartbeat&) {
    return io::naming(path, [&] {
      io::InputFile file(path);
      layout = layout_of(file, options);
      return "";
    });
  });
  return std::make_unique<TokensOnDisk>(examine_file(path, options.peers), layout, vocabulary);
}

/// The windows that lie wholly within some positions of a file.
class Windows final : public Source {
 public:
  Windows(std::string name, std::shared_ptr<const Tokens> tokens, Range positions,
          std::int64_t context, std::int64_t vocabulary, std::optional<Storage> storage)
      : name_(std::move(name)),
        tokens_(std::move(tokens)),
        positions_(positions),
        context_(context),
        storage_(storage),
        fields_{{"input", DType::i32, {context}, vocabulary},
                {"label", DType::i32, {context}, vocabulary}} {}

  std::string name() const override { return name_; }
  std::int64_t size() const override { return (positions_.size() - 1) / context_; }
  const std::vector<Field>& fields() const override { return fields_; }
  std::uint64_t fingerprint() const override {
    return fingerprint_of("windows", tokens_->fingerprint(), positions_.begin, positions_.end,
                          context_);
  }
  Encoding encoding() const override { return {.input = fields_[0].shape, .storage = storage_}; }
  std::vector<std::string> notes() const override {
    return positions_.begin == 0 ? tokens_->notes() : std::vector<std::string>();
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    if (key.id < 0 || key.id >= size()) fail("{} has no example {}", name_, key.id);
    const std::int64_t first = positions_.begin + key.id * context_;
    tokens_->read(first, std::span(static_cast<std::int32_t*>(to[0]), context_));
    tokens_->read(first + 1, std::span(static_cast<std::int32_t*>(to[1]), context_));
  }

  void will_read(Range ids) const override {
    tokens_->will_read(
        {positions_.begin + ids.begin * context_, positions_.begin + ids.end * context_ + 1});
  }

  Reading reading() const override { return tokens_->reading(); }

 private:
  std::string name_;
  std::shared_ptr<const Tokens> tokens_;
  Range positions_;
  std::int64_t context_;
  std::optional<Storage> storage_;
  std::vector<Field> fields_;
};

[[noreturn]] void reject_unknown_format(const fs::path& path) {
  // The file is opened first, since it matters more than its name if it is missing or a folder.
  io::naming(path, [&] { return io::InputFile(path).is_gzipped(); });
  reject(
      "{}: its name ends in none of .txt, .jsonl and .bin. Give `TextOptions::format = "
      "TextFormat::text`, `TextOptions::format = TextFormat::jsonl` or `TextOptions::format = "
      "TextFormat::tokens`.",
      path.string());
}

void check_options(const TextOptions& options) {
  if (options.context < 1) reject("the context must be at least 1 token, not {}", options.context);
  if (std::isnan(options.validation) || options.validation < 0 || options.validation >= 1) {
    reject("`TextOptions::validation` must be a share from 0 to below 1, such as 0.1, not {}",
           options.validation);
  }
  if (options.vocabulary < 0 || options.vocabulary > std::numeric_limits<std::int32_t>::max()) {
    reject("the vocabulary must be from 1 to 2^31 - 1, not {}", options.vocabulary);
  }
}

Split open_windows(const fs::path& path, bool is_text, const TextOptions& options) {
  const std::int64_t vocabulary =
      is_text || options.vocabulary == 0 ? options.tokenizer.vocabulary() : options.vocabulary;
  const std::shared_ptr<const Tokens> tokens =
      is_text ? tokens_of_text(path, options) : tokens_of_file(path, vocabulary, options);

  const std::string name = path.string();
  const std::int64_t size = tokens->size();
  if (size <= options.context) {
    reject("{} has {}, and one example needs the context of {} and one more. Give a longer text.",
           name, plural(size, "token"), format_count(options.context));
  }
  std::optional<Storage> storage;
  if (!is_for_legacy_run(options)) storage = {.input_type = DType::i32};
  const auto windows = [&](std::string_view suffix, Range positions) {
    return std::make_shared<Windows>(name + std::string(suffix), tokens, positions, options.context,
                                     vocabulary, storage);
  };
  if (options.validation == 0) return {.train = windows("", {0, size})};

  const auto cut = static_cast<std::int64_t>(static_cast<double>(size) * (1 - options.validation));
  if (const std::int64_t least = std::min(cut, size - cut); least <= options.context) {
    reject(
        "`TextOptions::validation = {}` leaves {} of the {} in {} for {}, and one example needs "
        "{}. {}",
        options.validation, format_count(least), plural(size, "token"), name,
        least == cut ? "training" : "validation", format_count(options.context + 1),
        size / 2 > options.context ? "Choose a share nearer to 0.5."
                                   : "Give a longer text, or leave `TextOptions::validation` out.");
  }
  return {.train = windows(" (training part)", {0, cut}),
          .validation = windows(" (validation part)", {cut, size})};
}

}  // namespace

Split open_text(const Paths& given, const TextOptions& options) {
  const io::StoreScope scope;
  const Paths paths = without_secrets(given);
  check_options(options);
  if (paths.empty()) reject("no data is given. Name its files.");
  Paths all = paths;
  all.insert(all.end(), options.validation_files.begin(), options.validation_files.end());
  share_listings(all, options.peers);
  TextFormat format = options.format;
  on_each_rank(options.peers, [&](const Heartbeat&) {
    if (format == TextFormat::by_extension) format = text_format_of(paths);
    if (format == TextFormat::by_extension) reject_unknown_format(paths.front());
    return "";
  });
  if (format == TextFormat::jsonl) return open_jsonl(paths, options);
  if (paths.size() > 1) {
    reject("a text or a token file is one file, and {} were given. Join them with cat.",
           paths.size());
  }
  return open_windows(paths.front(), format == TextFormat::text, options);
}

Split open_text(const fs::path& path, const TextOptions& options) {
  return open_text(Paths{path}, options);
}

Split open_text(std::initializer_list<fs::path> paths, const TextOptions& options) {
  return open_text(Paths(paths), options);
}

}  // namespace lockstep::data
