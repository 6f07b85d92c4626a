// The tables hold the differences between `tokenizers` 0.23 and Unicode 14, which is what Debian
// 12's PCRE2 knows. They were found by trying every character.
#include "data/text/unicode.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include <utf8proc.h>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
  std::string_view category = {};
};

// clang-format off
/// Regular expressions follow Unicode 16, which has these characters too.
constexpr auto added_by_16 = std::to_array<CodeRange>({
    {0x897, 0x897, "Mn"}, {0xCF3, 0xCF3, "Mc"}, {0xECE, 0xECE, "Mn"}, {0x1B4E, 0x1B4F, "P"},
    {0x1B7F, 0x1B7F, "P"}, {0x1C89, 0x1C89, "Lu"}, {0x1C8A, 0x1C8A, "Ll"}, {0x2427, 0x2429, "S"},
    {0x2FFC, 0x2FFF, "S"}, {0x31E4, 0x31E5, "S"}, {0x31EF, 0x31EF, "S"}, {0xA7CB, 0xA7CC, "Lu"},
    {0xA7CD, 0xA7CD, "Ll"}, {0xA7DA, 0xA7DA, "Lu"}, {0xA7DB, 0xA7DB, "Ll"}, {0xA7DC, 0xA7DC, "Lu"},
    {0x105C0, 0x105F3, "Lo"}, {0x10D40, 0x10D49, "Nd"}, {0x10D4A, 0x10D4D, "Lo"},
    {0x10D4E, 0x10D4E, "Lm"}, {0x10D4F, 0x10D4F, "Lo"}, {0x10D50, 0x10D65, "Lu"},
    {0x10D69, 0x10D6D, "Mn"}, {0x10D6E, 0x10D6E, "P"}, {0x10D6F, 0x10D6F, "Lm"},
    {0x10D70, 0x10D85, "Ll"}, {0x10D8E, 0x10D8F, "S"}, {0x10EC2, 0x10EC4, "Lo"},
    {0x10EFC, 0x10EFF, "Mn"}, {0x1123F, 0x11240, "Lo"}, {0x11241, 0x11241, "Mn"},
    {0x11380, 0x11389, "Lo"}, {0x1138B, 0x1138B, "Lo"}, {0x1138E, 0x1138E, "Lo"},
    {0x11390, 0x113B5, "Lo"}, {0x113B7, 0x113B7, "Lo"}, {0x113B8, 0x113BA, "Mc"},
    {0x113BB, 0x113C0, "Mn"}, {0x113C2, 0x113C2, "Mc"}, {0x113C5, 0x113C5, "Mc"},
    {0x113C7, 0x113CA, "Mc"}, {0x113CC, 0x113CD, "Mc"}, {0x113CE, 0x113CE, "Mn"},
    {0x113CF, 0x113CF, "Mc"}, {0x113D0, 0x113D0, "Mn"}, {0x113D1, 0x113D1, "Lo"},
    {0x113D2, 0x113D2, "Mn"}, {0x113D3, 0x113D3, "Lo"}, {0x113D4, 0x113D5, "P"},
    {0x113D7, 0x113D8, "P"}, {0x113E1, 0x113E2, "Mn"}, {0x116D0, 0x116E3, "Nd"},
    {0x1171E, 0x1171E, "Mc"}, {0x11B00, 0x11B09, "P"}, {0x11BC0, 0x11BE0, "Lo"},
    {0x11BE1, 0x11BE1, "P"}, {0x11BF0, 0x11BF9, "Nd"}, {0x11F00, 0x11F01, "Mn"},
    {0x11F02, 0x11F02, "Lo"}, {0x11F03, 0x11F03, "Mc"}, {0x11F04, 0x11F10, "Lo"},
    {0x11F12, 0x11F33, "Lo"}, {0x11F34, 0x11F35, "Mc"}, {0x11F36, 0x11F3A, "Mn"},
    {0x11F3E, 0x11F3F, "Mc"}, {0x11F40, 0x11F40, "Mn"}, {0x11F41, 0x11F41, "Mc"},
    {0x11F42, 0x11F42, "Mn"}, {0x11F43, 0x11F4F, "P"}, {0x11F50, 0x11F59, "Nd"},
    {0x11F5A, 0x11F5A, "Mn"}, {0x1342F, 0x1342F, "Lo"}, {0x13440, 0x13440, "Mn"},
    {0x13441, 0x13446, "Lo"}, {0x13447, 0x13455, "Mn"}, {0x13460, 0x143FA, "Lo"},
    {0x16100, 0x1611D, "Lo"}, {0x1611E, 0x16129, "Mn"}, {0x1612A, 0x1612C, "Mc"},
    {0x1612D, 0x1612F, "Mn"}, {0x16130, 0x16139, "Nd"}, {0x16D40, 0x16D42, "Lm"},
    {0x16D43, 0x16D6A, "Lo"}, {0x16D6B, 0x16D6C, "Lm"}, {0x16D6D, 0x16D6F, "P"},
    {0x16D70, 0x16D79, "Nd"}, {0x18CFF, 0x18CFF, "Lo"}, {0x1B132, 0x1B132, "Lo"},
    {0x1B155, 0x1B155, "Lo"}, {0x1CC00, 0x1CCEF, "S"}, {0x1CCF0, 0x1CCF9, "Nd"},
    {0x1CD00, 0x1CEB3, "S"}, {0x1D2C0, 0x1D2D3, "No"}, {0x1DF25, 0x1DF2A, "Ll"},
    {0x1E030, 0x1E06D, "Lm"}, {0x1E08F, 0x1E08F, "Mn"}, {0x1E4D0, 0x1E4EA, "Lo"},
    {0x1E4EB, 0x1E4EB, "Lm"}, {0x1E4EC, 0x1E4EF, "Mn"}, {0x1E4F0, 0x1E4F9, "Nd"},
    {0x1E5D0, 0x1E5ED, "Lo"}, {0x1E5EE, 0x1E5EF, "Mn"}, {0x1E5F0, 0x1E5F0, "Lo"},
    {0x1E5F1, 0x1E5FA, "Nd"}, {0x1E5FF, 0x1E5FF, "P"}, {0x1F6DC, 0x1F6DC, "S"},
    {0x1F774, 0x1F776, "S"}, {0x1F77B, 0x1F77F, "S"}, {0x1F7D9, 0x1F7D9, "S"},
    {0x1F8B2, 0x1F8BB, "S"}, {0x1F8C0, 0x1F8C1, "S"}, {0x1FA75, 0x1FA77, "S"},
    {0x1FA87, 0x1FA89, "S"}, {0x1FA8F, 0x1FA8F, "S"}, {0x1FAAD, 0x1FAAF, "S"},
    {0x1FABB, 0x1FABF, "S"}, {0x1FAC6, 0x1FAC6, "S"}, {0x1FACE, 0x1FACF, "S"},
    {0x1FADA, 0x1FADC, "S"}, {0x1FADF, 0x1FADF, "S"}, {0x1FAE8, 0x1FAE9, "S"},
    {0x1FAF7, 0x1FAF8, "S"}, {0x1FBCB, 0x1FBEF, "S"}, {0x2B739, 0x2B739, "Lo"},
    {0x2EBF0, 0x2EE5D, "Lo"}, {0x31350, 0x323AF, "Lo"},
});
/// Digits follow Unicode 17.
constexpr auto numbers_of_17 = std::to_array<CodeRange>({{0x11DE0, 0x11DE9}, {0x16FF4, 0x16FF6}});
/// Punctuation follows Unicode 8, which lacks these.
constexpr auto later_punctuation = std::to_array<CodeRange>({
    {0x61D, 0x61D}, {0x9FD, 0x9FD}, {0xA76, 0xA76}, {0xC77, 0xC77}, {0xC84, 0xC84},
    {0x1B7D, 0x1B7E}, {0x2E43, 0x2E4F}, {0x2E52, 0x2E5D}, {0x10EAD, 0x10EAD}, {0x10F55, 0x10F59},
    {0x10F86, 0x10F89}, {0x1144B, 0x1144F}, {0x1145A, 0x1145B}, {0x1145D, 0x1145D},
    {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1183B, 0x1183B}, {0x11944, 0x11946},
    {0x119E2, 0x119E2}, {0x11A3F, 0x11A46}, {0x11A9A, 0x11A9C}, {0x11A9E, 0x11AA2},
    {0x11C41, 0x11C45}, {0x11C70, 0x11C71}, {0x11EF7, 0x11EF8}, {0x11FFF, 0x11FFF},
    {0x12FF1, 0x12FF2}, {0x16E97, 0x16E9A}, {0x16FE2, 0x16FE2}, {0x1E95E, 0x1E95F},
});
/// The normal forms follow Unicode 9, and so leave these alone. U+11A7 is here because utf8proc
/// would drop it after a Hangul syllable.
constexpr auto never_normalized = std::to_array<CodeRange>({
    {0x7FD, 0x7FD}, {0x898, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C},
    {0xEBA, 0xEBA}, {0x11A7, 0x11A7}, {0x1715, 0x1715}, {0x1ABF, 0x1ACE}, {0x1DF6, 0x1DFA},
    {0x32FF, 0x32FF}, {0xA7F2, 0xA7F4}, {0xA82C, 0xA82C}, {0xAB69, 0xAB69}, {0x10781, 0x10785},
    {0x10787, 0x107B0}, {0x107B2, 0x107BA}, {0x10D24, 0x10D27}, {0x10EAB, 0x10EAC},
    {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11930}, {0x11938, 0x11938},
    {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34},
    {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42}, {0x11D44, 0x11D45},
    {0x11D97, 0x11D97}, {0x16FF0, 0x16FF1}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
});
/// These symbols, such as circled letters, count as alphabetic. The joiners come first.
constexpr auto more_word_characters = std::to_array<CodeRange>({
    {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
});
/// Lower case follows Unicode 17. Each entry has the first and last capital, and the first's pair.
constexpr auto later_capitals = std::to_array<std::array<char32_t, 3>>({
    {0x1C89, 0x1C89, 0x1C8A}, {0xA7CB, 0xA7CB, 0x264}, {0xA7CC, 0xA7CC, 0xA7CD},
    {0xA7CE, 0xA7CE, 0xA7CF}, {0xA7D2, 0xA7D2, 0xA7D3}, {0xA7D4, 0xA7D4, 0xA7D5},
    {0xA7DA, 0xA7DA, 0xA7DB}, {0xA7DC, 0xA7DC, 0x19B}, {0x10D50, 0x10D65, 0x10D70},
    {0x16EA0, 0x16EB8, 0x16EBB},
});
// clang-format on

const CodeRange* find_code(std::span<const CodeRange> ranges, char32_t code) {
  if (code < ranges.front().first) return nullptr;
  const auto found = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return found != ranges.end() && found->first <= code ? &*found : nullptr;
}

std::string_view category_of(char32_t code) {
  const CodeRange* const added = find_code(added_by_16, code);
  return added != nullptr ? added->category
                          : utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
}

/// Returns the length of the first character, or a negative number if it is not UTF-8.
utf8proc_ssize_t read_character(std::string_view text, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                          &code);
}

bool is_ascii_byte(char byte) {
  return static_cast<unsigned char>(byte) < 0x80;
}

bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 || category_of(code).starts_with('Z');
}

std::string to_lower_case(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    auto small = static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    for (const auto& [first, last, pair] : later_capitals) {
      if (code >= first && code <= last) small = pair + (code - first);
    }
    append_character(small, lower);
    // A capital I with a dot keeps the dot, as a combining mark.
    if (code == 0x130) append_character(0x307, lower);
  }
  return lower;
}

/// Puts decomposed characters in order, composes them if asked, and moves them to `to`.
void finish_normal_form(std::vector<utf8proc_int32_t>& codes, bool composes, std::string& to) {
  // utf8proc's own ordering takes quadratic time on a long run of marks.
  const auto order = [](utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
  };
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::ranges::find(run, codes.end(), 0, order);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, order);
    run = end == codes.end() ? end : end + 1;
  }
  if (composes) {
    const utf8proc_ssize_t count = utf8proc_normalize_utf32(
        codes.data(), std::ssize(codes),
        static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    if (count < 0) fail("cannot normalize the text: {}", utf8proc_errmsg(count));
    codes.resize(count);
  }
  for (const utf8proc_int32_t code : codes) append_character(code, to);
  codes.clear();
}

std::string to_normal_form(std::string_view text, bool composes, bool is_compatible) {
  if (std::ranges::all_of(text, is_ascii_byte)) return std::string(text);
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  std::string normal;
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    if (find_code(never_normalized, code) != nullptr || find_code(added_by_16, code) != nullptr) {
      finish_normal_form(codes, composes, normal);
      append_character(code, normal);
      continue;
    }
    // The longest decomposition has 18 characters.
    std::array<utf8proc_int32_t, 32> parts;
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
    if (count < 0 || count > std::ssize(parts)) fail("cannot decompose U+{:04X}", unsigned{code});
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  finish_normal_form(codes, composes, normal);
  return normal;
}

}  // namespace

std::size_t valid_utf8_prefix(std::string_view bytes) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length =
        is_ascii_byte(bytes[at]) ? 1 : read_character(bytes.substr(at), code);
    if (length < 0) break;
    at += length;
  }
  return at;
}

std::size_t start_of_character(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80) --at;
  return at;
}

char32_t take_character(std::string_view& text) {
  utf8proc_int32_t code = static_cast<unsigned char>(text.front());
  const utf8proc_ssize_t length = code < 0x80 ? 1 : read_character(text, code);
  if (length < 0) fail("a tokenizer's step got text that is not UTF-8");
  text.remove_prefix(length);
  return code;
}

char32_t first_character(std::string_view text) {
  return take_character(text);
}

char32_t last_character(std::string_view text) {
  return first_character(text.substr(start_of_character(text, text.size() - 1)));
}

void append_character(char32_t code, std::string& to) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  to.append(reinterpret_cast<const char*>(bytes.data()), length);
}

bool is_numeric(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return category_of(code).starts_with('N') || find_code(numbers_of_17, code) != nullptr;
}

bool is_punctuation(char32_t code) {
  const std::string_view category = category_of(code);
  if (code < 0x80) return category.starts_with('P') || category.starts_with('S');
  // These two have since moved to other categories.
  if (code == 0x166D || code == 0x111C9) return true;
  return category.starts_with('P') && find_code(later_punctuation, code) == nullptr &&
         find_code(added_by_16, code) == nullptr;
}

bool is_word_character(char32_t code) {
  const std::string_view category = category_of(code);
  return category.starts_with('L') || category.starts_with('M') || category == "Nd" ||
         category == "Nl" || category == "Pc" || find_code(more_word_characters, code) != nullptr;
}

std::string_view strip_left(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text))) take_character(text);
  return text;
}

std::string_view strip_right(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text))) {
    text = text.substr(0, start_of_character(text, text.size() - 1));
  }
  return text;
}

std::string character_class_of(std::string_view category) {
  std::string members = fmt::format("\\p{{{}}}", category);
  for (const CodeRange& range : added_by_16) {
    if (!range.category.starts_with(category)) continue;
    members += fmt::format(R"(\x{{{:X}}}-\x{{{:X}}})", unsigned{range.first}, unsigned{range.last});
  }
  return members;
}

std::string normalize(std::string_view text, Normalizer normalizer) {
  using enum Normalizer;
  if (normalizer == lowercase) return to_lower_case(text);
  if (normalizer == left_strip) return std::string(strip_left(text));
  if (normalizer == right_strip) return std::string(strip_right(text));
  return to_normal_form(text, normalizer == nfc || normalizer == nfkc,
                        normalizer == nfkc || normalizer == nfkd);
}

}  // namespace lockstep::data
