// The tokens and merges of a byte-level byte-pair encoding (BPE). Files spell a token with one
// visible character for each byte: "Ġthe" is " the".
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace lockstep::data {

constexpr std::string_view damaged_tokenizer_remedy =
    "Copy the tokenizer's files again, from the same model.";

std::string spell_bytes(std::string_view bytes);
/// Undoes `spell_bytes`. Special tokens may have other characters, which are kept.
std::string bytes_of_spelling(std::string_view spelling);
/// Returns the start of a token in quotes, printable whatever the file held.
std::string quote_token(std::string_view spelling);

/// The caller adds the file's name to any InputError.
class Vocabulary {
 public:
  /// Stands for a byte that has no token.
  static constexpr std::int32_t no_token = -1;

  /// Two neighbouring tokens become `token`. Lower ranks go first.
  struct Merge {
    std::int32_t rank;
    std::int32_t token;
  };

  Vocabulary() = default;
  /// Takes an object that maps each spelling to its id.
  explicit Vocabulary(const nlohmann::json& ids);

  /// `what` is what messages call the merge, before its rank.
  void add_merge(const std::string& left, const std::string& right, std::string_view what,
                 std::int32_t rank);
  /// Returns the id of a new token, which no word is encoded as.
  std::int32_t append(std::string bytes);
  /// Gives this token to the bytes that have none.
  void set_unknown(std::int32_t token);

  std::int64_t size() const { return std::ssize(bytes_); }
  std::optional<std::int32_t> find(const std::string& spelling) const;
  const std::string& bytes_of(std::int32_t token) const { return bytes_[token]; }
  std::int32_t token_of(char byte) const { return byte_tokens_[static_cast<unsigned char>(byte)]; }
  /// Returns the first byte that has no token, if there is one.
  std::optional<int> missing_byte() const;
  /// Returns the tokens that some merge makes, in ascending order.
  std::vector<std::int32_t> merged_tokens() const;
  /// Returns null if the two tokens do not merge.
  const Merge* merge_of(std::int32_t left, std::int32_t right) const {
    const auto found = merges_.find(key_of(left, right));
    return found == merges_.end() ? nullptr : &found->second;
  }

 private:
  static std::uint64_t key_of(std::uint32_t left, std::uint32_t right) {
    return std::uint64_t{left} << 32U | right;
  }

  std::unordered_map<std::string, std::int32_t> by_spelling_;
  std::vector<std::string> bytes_;
  std::array<std::int32_t, 256> byte_tokens_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace lockstep::data
