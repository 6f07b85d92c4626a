// GPT-2's regular expression for words, run by PCRE2.
#include <array>
#include <new>
#include <string>

#include "data/text/bpe.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

// Hugging Face follows Unicode 16, and Debian 12's PCRE2 Unicode 14. These ranges were added since.
constexpr std::string_view letters =
    R"(\p{L})"
    R"(\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3}\x{10D4A}-\x{10D65})"
    R"(\x{10D6F}-\x{10D85}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240}\x{11380}-\x{11389}\x{1138B})"
    R"(\x{1138E}\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3}\x{11BC0}-\x{11BE0}\x{11F02})"
    R"(\x{11F04}-\x{11F10}\x{11F12}-\x{11F33}\x{1342F}\x{13441}-\x{13446}\x{13460}-\x{143FA})"
    R"(\x{16100}-\x{1611D}\x{16D40}-\x{16D6C}\x{18CFF}\x{1B132}\x{1B155}\x{1DF25}-\x{1DF2A})"
    R"(\x{1E030}-\x{1E06D}\x{1E4D0}-\x{1E4EB}\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739})"
    R"(\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
constexpr std::string_view numbers =
    R"(\p{N})"
    R"(\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59})"
    R"(\x{16130}-\x{16139}\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3})"
    R"(\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";
// PCRE2's \s would also take U+180E, which Unicode no longer counts as a space.
constexpr std::string_view spaces = R"(\t-\r\x{85}\p{Z})";

std::string describe(int error) {
  std::array<char, 256> text{};
  const int length =
      pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return length < 0 ? std::to_string(error) : text.data();
}

pcre2_code* compile() {
  const std::string pattern =
      fmt::format("'(?:[stmd]|re|ve|ll)| ?[{0}]+| ?[{1}]+| ?[^{0}{1}{2}]+|[{2}]+(?![^{2}])|[{2}]+",
                  letters, numbers, spaces);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* const code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                    PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr);
  if (code == nullptr) fail("PCRE2 cannot compile the tokenizer's pattern: {}", describe(error));
  // Where the system forbids generated code, PCRE2 interprets the pattern instead.
  static_cast<void>(pcre2_jit_compile(code, PCRE2_JIT_COMPLETE));
  return code;
}

}  // namespace

WordSplitter::WordSplitter() : pattern_(compile(), pcre2_code_free) {}

void WordSplitter::split(std::string_view text,
                         const std::function<void(std::string_view)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const auto match_start = [&](std::size_t size, std::uint32_t options) {
    return pcre2_match(pattern_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), size, 0, options,
                       match.get(), nullptr);
  };
  const auto take = [&](std::size_t size) {
    visit(text.substr(0, size));
    text.remove_prefix(size);
  };
  while (!text.empty()) {
    // PCRE2 checks the text up to its first stray byte. It must not do so again for every word.
    const int checked = match_start(text.size(), 0);
    const bool has_stray_byte =
        checked <= PCRE2_ERROR_UTF8_ERR1 && checked >= PCRE2_ERROR_UTF8_ERR21;
    for (std::size_t valid = has_stray_byte ? pcre2_get_startchar(match.get()) : text.size();
         valid > 0;) {
      const int result = match_start(valid, PCRE2_NO_UTF_CHECK);
      if (result < 0) fail("PCRE2 cannot split the text into words: {}", describe(result));
      const std::size_t size = pcre2_get_ovector_pointer(match.get())[1];
      take(size);
      valid -= size;
    }
    if (!text.empty()) take(1);
  }
}

}  // namespace lockstep::data
