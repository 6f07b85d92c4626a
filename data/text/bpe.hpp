// The two parts of GPT-2's byte-pair encoding (BPE) that tokenizer.cpp builds on: the splitting of
// text into words, and the vocabulary with its merges.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

struct pcre2_real_code_8;

namespace lockstep::data {

/// Cuts text into the words that GPT-2 encodes one by one. Any thread may use it.
class WordSplitter {
 public:
  WordSplitter();

  /// Visits words that add up to `text`. A byte that is not UTF-8 is a word of its own.
  void split(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> pattern_;
};

/// The tables of a byte-pair encoding, as GPT-2's two files give them.
class Vocabulary {
 public:
  static constexpr std::string_view tokens_file = "vocab.json";
  static constexpr std::string_view merges_file = "merges.txt";
  static constexpr std::string_view end_of_text_mark = "<|endoftext|>";

  /// Two neighbouring tokens become `token`. Lower ranks go first.
  struct Merge {
    std::int32_t rank;
    std::int32_t token;
  };

  /// Reads the files, and checks each against the other.
  explicit Vocabulary(const std::filesystem::path& folder);
  /// Writes the files as they were read.
  void save(const std::filesystem::path& folder) const;

  std::int64_t size() const { return std::ssize(bytes_); }
  const std::string& bytes_of(std::int32_t token) const { return bytes_[token]; }
  std::int32_t token_of(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }
  /// Returns the token of `end_of_text_mark`, if there is one.
  std::optional<std::int32_t> end_of_text() const { return end_of_text_; }
  /// Returns the tokens that some merge makes, in ascending order.
  std::vector<std::int32_t> merged_tokens() const;
  /// Returns null if the two tokens do not merge.
  const Merge* merge_of(std::int32_t left, std::int32_t right) const {
    const auto found = merges_.find(key_of(left, right));
    return found == merges_.end() ? nullptr : &found->second;
  }

 private:
  /// Tokens by their spelling in the files.
  using Spellings = std::unordered_map<std::string, std::int32_t>;

  static std::uint64_t key_of(std::uint32_t left, std::uint32_t right) {
    return std::uint64_t{left} << 32U | right;
  }
  Spellings parse_tokens();
  void parse_merges(const Spellings& tokens);
  void check_all_made(const Spellings& tokens) const;

  std::string tokens_text_;
  std::string merges_text_;
  std::vector<std::string> bytes_;
  std::array<std::int32_t, 256> byte_tokens_{};
  std::optional<std::int32_t> end_of_text_;
  std::unordered_map<std::uint64_t, Merge> merges_;
};

/// Refuses a vocabulary that was learnt from other words than the splitter gives.
void check_learnt_words(const std::filesystem::path& folder, const Vocabulary& vocabulary,
                        const WordSplitter& splitter);

}  // namespace lockstep::data
