// Encodes text: it splits the text into words, and merges the bytes of each word by the
// vocabulary's ranks.
#include <algorithm>
#include <array>
#include <limits>
#include <system_error>

#include <lockstep/data/text.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "data/text/bpe.hpp"
#include "io/file_system.hpp"
#include "io/stores.hpp"

namespace lockstep::data {
namespace {

/// Frequent words come early and are short, so a full cache simply takes no more.
constexpr std::size_t most_known_words = 1U << 17U;
constexpr std::size_t longest_known_word = 32;
constexpr std::int32_t no_part = -1;

}  // namespace

void TextEncoder::encode(std::string_view text, std::vector<std::int32_t>& to) {
  if (!pairs_) {
    for (const unsigned char byte : text) to.push_back(byte);
    return;
  }
  pairs_->splitter.split(
      text, [&](std::string_view word) { encode_word(word, to); },
      [&](std::int32_t token) { to.push_back(token); });
}

void TextEncoder::encode_word(std::string_view word, std::vector<std::int32_t>& to) {
  if (word.size() == 1) return merge_word(word, to);
  if (const auto found = known_words_.find(word); found != known_words_.end()) {
    const auto [begin, end] = found->second;
    for (std::int64_t i = begin; i < end; ++i) to.push_back(known_tokens_[i]);
    return;
  }
  const std::int64_t begin = std::ssize(to);
  const std::int64_t dropped_before = dropped_bytes_;
  const std::optional<std::int32_t> whole =
      pairs_->ignores_merges ? pairs_->vocabulary.find(spell_bytes(word)) : std::nullopt;
  if (whole) {
    to.push_back(*whole);
  } else {
    merge_word(word, to);
  }
  // A word that loses bytes is not kept, so that they are counted each time.
  if (known_words_.size() < most_known_words && word.size() <= longest_known_word &&
      dropped_bytes_ == dropped_before) {
    const std::int64_t first = std::ssize(known_tokens_);
    known_tokens_.insert(known_tokens_.end(), to.begin() + begin, to.end());
    known_words_.emplace(word, Range{first, std::ssize(known_tokens_)});
  }
}

// It starts from the bytes and always merges the pair of lowest rank, the leftmost among equals. A
// linked list and a heap make that O(n log n).
void TextEncoder::merge_word(std::string_view word, std::vector<std::int32_t>& to) {
  if (word.size() > std::numeric_limits<std::int32_t>::max()) {
    reject("the text has a word of 2 GiB or more, which cannot be encoded");
  }
  parts_.clear();
  std::int32_t size = 0;
  for (const char byte : word) {
    const std::int32_t token = pairs_->vocabulary.token_of(byte);
    if (token == Vocabulary::no_token) {
      ++dropped_bytes_;
    } else {
      parts_.push_back({token, size - 1, size + 1});
      ++size;
    }
  }
  if (size == 0) return;
  parts_.back().next = no_part;
  for (std::int32_t at = 0; at < size; ++at) enqueue(at);
  while (!candidates_.empty()) {
    const auto [rank, at] = candidates_.top();
    candidates_.pop();
    // Either part may have been merged into something else since the pair was queued.
    const Vocabulary::Merge* const merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    Part& part = parts_[at];
    part.token = merge->token;
    part.next = std::exchange(parts_[part.next].next, no_part);
    if (part.next != no_part) parts_[part.next].previous = at;
    enqueue(part.previous);
    enqueue(at);
  }
  for (std::int32_t at = 0; at != no_part; at = parts_[at].next) to.push_back(parts_[at].token);
}

const Vocabulary::Merge* TextEncoder::merge_at(std::int32_t at) const {
  if (at == no_part || parts_[at].next == no_part) return nullptr;
  return pairs_->vocabulary.merge_of(parts_[at].token, parts_[parts_[at].next].token);
}

void TextEncoder::enqueue(std::int32_t at) {
  if (const Vocabulary::Merge* const merge = merge_at(at)) candidates_.emplace(merge->rank, at);
}

std::size_t TextEncoder::reach() const {
  constexpr std::size_t for_patterns = 256;
  if (!pairs_) return 0;
  const WordSplitter& splitter = pairs_->splitter;
  return for_patterns + splitter.raw_tokens.longest() + splitter.normalized_tokens.longest();
}

bool TextEncoder::can_cut(std::string_view text, std::size_t at) const {
  if (!pairs_) return true;
  const std::size_t begin = at - std::min(at, reach());
  const std::size_t size = std::min(reach(), text.size() - at);
  using Words = std::vector<std::pair<std::string, std::int32_t>>;
  const auto add_words = [&](std::string_view part, Words& words) {
    pairs_->splitter.split(
        part, [&](std::string_view word) { words.emplace_back(word, Vocabulary::no_token); },
        [&](std::int32_t token) { words.emplace_back("", token); });
  };
  Words whole;
  Words apart;
  add_words(text.substr(begin, at - begin + size), whole);
  add_words(text.substr(begin, at - begin), apart);
  add_words(text.substr(at, size), apart);
  return whole == apart;
}

std::uint64_t TextEncoder::fingerprint() const {
  std::uint64_t hash = 0;
  if (!pairs_) return hash;
  for (const auto& [name, contents] : pairs_->files) {
    hash = hash_bytes(std::as_bytes(std::span(name)), hash);
    hash = hash_bytes(std::as_bytes(std::span(contents)), hash);
  }
  return hash;
}

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pairs_(read_tokenizer(io::without_secrets(folder))) {}

bool Tokenizer::is_in(const std::filesystem::path& folder) {
  const auto has = [&](const char* name) { return io::path_exists(folder / name); };
  return has("tokenizer.json") || (has("vocab.json") && has("merges.txt"));
}

std::span<const char* const> Tokenizer::file_names() {
  static constexpr std::array names{"tokenizer.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "vocab.json",
                                    "merges.txt",
                                    "generation_config.json",
                                    "chat_template.jinja"};
  return names;
}

std::int64_t Tokenizer::vocabulary() const {
  return pairs_ ? pairs_->vocabulary.size() : 256;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<std::int32_t> tokens;
  TextEncoder(*this).encode(text, tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const std::int32_t> tokens) const {
  std::string text;
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= vocabulary()) {
      reject(
          "the tokenizer has the tokens 0 to {}, and not {}. Give the model's with "
          "`TextOptions::tokenizer`.",
          vocabulary() - 1, token);
    }
    if (pairs_) {
      text += pairs_->vocabulary.bytes_of(token);
    } else {
      text += static_cast<char>(token);
    }
  }
  return text;
}

std::vector<std::int32_t> Tokenizer::leading_tokens() const {
  return pairs_ ? pairs_->leading : std::vector<std::int32_t>();
}

std::vector<std::int32_t> Tokenizer::end_tokens() const {
  if (!pairs_) return encode(end_of_text_mark);
  return pairs_->end ? std::vector{*pairs_->end} : std::vector<std::int32_t>();
}

bool Tokenizer::ends_text(std::int32_t token) const {
  return pairs_ && (pairs_->end == token || std::ranges::count(pairs_->stops, token) > 0);
}

std::map<std::string, std::string> Tokenizer::files() const {
  return pairs_ ? pairs_->files : files_of_byte_tokenizer();
}

void Tokenizer::save(const std::filesystem::path& folder) const {
  if (!pairs_) return;
  for (const auto& [name, contents] : pairs_->files) io::write_atomically(folder / name, contents);
}

}  // namespace lockstep::data
