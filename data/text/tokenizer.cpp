// Encodes text as GPT-2 does: it splits the text into words, and merges the bytes of each word by
// the vocabulary's ranks.
#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <system_error>
#include <unordered_map>

#include <lockstep/core/range.hpp>
#include <lockstep/data/text.hpp>

#include "core/fail.hpp"
#include "data/text/bpe.hpp"

namespace lockstep::data {

/// Frequent words come early, so a full cache simply takes no more.
constexpr std::size_t most_cached_words = 1U << 20U;

/// Encodes single words. It starts from their bytes and always merges the pair of lowest rank, the
/// leftmost among equals. A linked list and a heap make that O(n log n).
class WordEncoder {
 public:
  explicit WordEncoder(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  void encode(std::string_view word, std::vector<std::int32_t>& to) {
    if (word.size() > std::numeric_limits<std::int32_t>::max()) {
      reject("the text has a word of 2 GiB or more, which cannot be encoded");
    }
    const auto size = static_cast<std::int32_t>(word.size());
    parts_.resize(size);
    for (std::int32_t at = 0; at < size; ++at) {
      parts_[at] = {vocabulary_.token_of(word[at]), at - 1, at + 1 < size ? at + 1 : none};
    }
    for (std::int32_t at = 0; at < size; ++at) enqueue(at);
    while (!candidates_.empty()) {
      const auto [rank, at] = candidates_.top();
      candidates_.pop();
      // Either part may have been merged into something else since the pair was queued.
      const Vocabulary::Merge* const merge = merge_at(at);
      if (merge != nullptr && merge->rank == rank) join(at, merge->token);
    }
    for (std::int32_t at = 0; at != none; at = parts_[at].next) to.push_back(parts_[at].token);
  }

 private:
  static constexpr std::int32_t none = -1;

  /// A run of merged bytes, which is stored at the index of its first byte.
  struct Part {
    std::int32_t token;
    std::int32_t previous;
    std::int32_t next;
  };
  /// A merge's rank, and where its left part lies.
  using Candidate = std::pair<std::int32_t, std::int32_t>;

  const Vocabulary::Merge* merge_at(std::int32_t at) const {
    if (at == none || parts_[at].next == none) return nullptr;
    return vocabulary_.merge_of(parts_[at].token, parts_[parts_[at].next].token);
  }

  void enqueue(std::int32_t at) {
    if (const Vocabulary::Merge* const merge = merge_at(at)) candidates_.emplace(merge->rank, at);
  }

  void join(std::int32_t at, std::int32_t token) {
    Part& part = parts_[at];
    part.token = token;
    part.next = std::exchange(parts_[part.next].next, none);
    if (part.next != none) parts_[part.next].previous = at;
    enqueue(part.previous);
    enqueue(at);
  }

  const Vocabulary& vocabulary_;
  std::vector<Part> parts_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
};

class Tokenizer::BytePairs {
 public:
  explicit BytePairs(const std::filesystem::path& folder) : vocabulary_(folder) {
    check_learnt_words(folder, vocabulary_, splitter_);
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }

  std::vector<std::int32_t> encode(std::string_view text) const {
    std::vector<std::int32_t> tokens;
    WordEncoder encoder(vocabulary_);
    // The cache has each word's first occurrence in `tokens`. It is local, so threads share
    // nothing.
    std::unordered_map<std::string_view, Range> cache;
    const std::function add_word = [&](std::string_view word) {
      if (word.size() == 1) {
        tokens.push_back(vocabulary_.token_of(word[0]));
      } else if (const auto found = cache.find(word); found != cache.end()) {
        const auto [begin, end] = found->second;
        for (std::int64_t i = begin; i < end; ++i) tokens.push_back(tokens[i]);
      } else {
        const std::int64_t begin = std::ssize(tokens);
        encoder.encode(word, tokens);
        if (cache.size() < most_cached_words) cache.emplace(word, Range{begin, std::ssize(tokens)});
      }
    };

    if (const std::optional<std::int32_t> end_of_text = vocabulary_.end_of_text()) {
      constexpr std::string_view mark = Vocabulary::end_of_text_mark;
      for (auto at = text.find(mark); at != std::string_view::npos; at = text.find(mark)) {
        splitter_.split(text.substr(0, at), add_word);
        tokens.push_back(*end_of_text);
        text.remove_prefix(at + mark.size());
      }
    }
    splitter_.split(text, add_word);
    return tokens;
  }

 private:
  Vocabulary vocabulary_;
  WordSplitter splitter_;
};

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pairs_(std::make_shared<BytePairs>(folder)) {}

bool Tokenizer::is_in(const std::filesystem::path& folder) {
  std::error_code unreachable;
  return std::filesystem::exists(folder / Vocabulary::tokens_file, unreachable) &&
         std::filesystem::exists(folder / Vocabulary::merges_file, unreachable);
}

std::int64_t Tokenizer::vocabulary() const {
  return pairs_ ? pairs_->vocabulary().size() : 256;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  if (pairs_) return pairs_->encode(text);
  std::vector<std::int32_t> tokens(text.size());
  std::transform(text.begin(), text.end(), tokens.begin(), [](unsigned char byte) { return byte; });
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
      text += pairs_->vocabulary().bytes_of(token);
    } else {
      text += static_cast<char>(token);
    }
  }
  return text;
}

void Tokenizer::save(const std::filesystem::path& folder) const {
  if (pairs_) pairs_->vocabulary().save(folder);
}

}  // namespace lockstep::data
