// What tokenizers need to know of characters. Hugging Face's `tokenizers` takes each kind of fact
// from another version of Unicode, and the tokens are only right if these functions do the same.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::data {

/// Returns the length of the longest start of `bytes` that is UTF-8.
std::size_t valid_utf8_prefix(std::string_view bytes);

/// Returns `at`, or the start of the character that it lies within.
std::size_t start_of_character(std::string_view text, std::size_t at);

/// Removes the first character of UTF-8 text that is not empty, and returns it.
char32_t take_character(std::string_view& text);
char32_t first_character(std::string_view text);
char32_t last_character(std::string_view text);
void append_character(char32_t code, std::string& to);

bool is_numeric(char32_t code);
bool is_punctuation(char32_t code);
/// Whether it may be part of a word, as \w has it.
bool is_word_character(char32_t code);

std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);

/// Returns what to put between brackets for PCRE2 to match a general category, such as "L" or "Nd".
std::string character_class_of(std::string_view category);

enum class Normalizer : std::uint8_t { nfc, nfd, nfkc, nfkd, lowercase, left_strip, right_strip };

/// Takes UTF-8 text.
std::string normalize(std::string_view text, Normalizer normalizer);

}  // namespace lockstep::data
