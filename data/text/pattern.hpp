// The regular expressions of tokenizers, which are written for Oniguruma and run by PCRE2.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace lockstep::data {

/// Any thread may use it, and copies share the compiled code.
class Pattern {
 public:
  /// Throws InputError for a construct that the two libraries might read differently.
  static Pattern from_regex(std::string_view regex);
  static Pattern from_literal(std::string_view text);
  /// The pattern of GPT-2's words.
  static Pattern gpt2();

  /// Visits the start and end of each match in UTF-8 text. Throws InputError if the pattern takes
  /// far more steps than the text has bytes.
  void find_all(std::string_view text,
                const std::function<void(std::size_t, std::size_t)>& visit) const;

 private:
  explicit Pattern(std::string_view translated);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lockstep::data
