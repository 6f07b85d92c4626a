// A pattern comes from a file, so it may backtrack without end, or scan the whole text at every
// position. A search therefore sees only a short window, and has a limit on its steps. If it needs
// more of either, both grow, and that is charged to a budget in proportion to the text.
#include "data/text/pattern.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <limits>
#include <new>
#include <string>
#include <utility>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/fail.hpp"
#include "data/text/unicode.hpp"

namespace lockstep::data {
namespace {

constexpr std::size_t first_window = 256;
constexpr std::size_t steps_per_byte = 64;
/// The larger windows of one text may add up to this many times its size.
constexpr std::size_t most_rereads = 32;
constexpr std::uint32_t most_heap_kib = 256U << 10U;
constexpr std::size_t most_pattern_bytes = 16U << 10U;

std::string describe_pcre2(int error) {
  std::array<char, 256> text{};
  const int length =
      pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return length < 0 ? std::to_string(error) : text.data();
}

/// Rewrites the constructs whose meaning in Oniguruma is known, and refuses all others.
class RegexTranslator {
 public:
  explicit RegexTranslator(std::string_view regex) : rest_(regex) {}

  std::string translate() && {
    while (!rest_.empty()) {
      if (rest_.starts_with('\\')) {
        escape();
      } else if (rest_.starts_with('[')) {
        open_class();
      } else if (depth_ > 0) {
        class_member();
      } else if (rest_.starts_with('(')) {
        open_group();
      } else if (rest_.starts_with('{')) {
        repetition();
      } else {
        copy(1);
      }
    }
    return std::move(out_);
  }

 private:
  [[noreturn]] void refuse() const {
    reject("its pattern has a construct that is not supported, at {:?}.", rest_.substr(0, 12));
  }

  void replace(std::size_t count, std::string_view by) {
    out_ += by;
    rest_.remove_prefix(std::min(count, rest_.size()));
  }
  void copy(std::size_t count) { replace(count, rest_.substr(0, count)); }

  void character_set(std::size_t count, std::string_view members, bool is_negated) {
    if (depth_ == 0) return replace(count, fmt::format("[{}{}]", is_negated ? "^" : "", members));
    if (is_negated) refuse();
    replace(count, members);
  }

  void property() {
    constexpr std::array<std::string_view, 16> known{"L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "Me",
                                                     "N", "Nd", "Nl", "No", "P",  "S",  "Z", "Zs"};
    const std::size_t end = rest_.find('}');
    if (end == rest_.npos || rest_[2] != '{') refuse();
    const std::string_view name = rest_.substr(3, end - 3);
    if (std::ranges::find(known, name) == known.end()) refuse();
    character_set(end + 1, character_class_of(name), rest_[1] == 'P');
  }

  void escape() {
    if (rest_.size() < 2) refuse();
    const char letter = rest_[1];
    // PCRE2's \s would also take U+180E, which Unicode no longer counts as a space.
    if (letter == 's' || letter == 'S')
      return character_set(2, R"(\t-\r\x{85}\p{Z})", letter == 'S');
    if (letter == 'd' || letter == 'D')
      return character_set(2, character_class_of("Nd"), letter == 'D');
    if (letter == 'p' || letter == 'P') return property();
    if (letter == 'v') return replace(2, R"(\x{B})");
    if (letter == 'u') return replace(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
    if (rest_.starts_with("\\x{")) return copy(rest_.find('}'));
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0 &&
        std::string_view("tnrf").find(letter) == std::string_view::npos) {
      refuse();
    }
    copy(2);
  }

  // Oniguruma joins a class within a class to it, where PCRE2 would take the bracket literally.
  void open_class() {
    if (depth_++ == 0) {
      copy(rest_.starts_with("[^") ? 2 : 1);
    } else {
      if (rest_.starts_with("[^") || rest_.starts_with("[:") || rest_.starts_with("[-")) refuse();
      replace(1, "");
    }
    if (rest_.starts_with(']')) refuse();
  }

  void class_member() {
    if (rest_.starts_with("&&")) refuse();
    if (depth_ > 1 && (rest_.starts_with("-]") || rest_.starts_with("]-"))) refuse();
    if (rest_.starts_with(']') && --depth_ > 0) return replace(1, "");
    copy(1);
  }

  void open_group() {
    for (const std::string_view start : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(start)) return copy(start.size());
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) refuse();
    copy(1);
  }

  // To Oniguruma, a sign after {n} or {n,m} repeats that again, and {,m} starts at 0.
  void repetition() {
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == rest_.npos || rest_[end] != '}' || rest_.starts_with("{,}")) refuse();
    if (rest_.substr(end).starts_with("}+") || rest_.substr(end).starts_with("}?")) refuse();
    replace(1, rest_[1] == ',' ? "{0" : "{");
  }

  std::string_view rest_;
  std::string out_;
  /// How many character classes are open.
  int depth_ = 0;
};

template <class T>
std::unique_ptr<T, void (*)(T*)> own_pcre2(T* made, void (*release)(T*)) {
  if (made == nullptr) throw std::bad_alloc();
  return {made, release};
}

/// The state of the searches in one text.
class PatternSearch {
 public:
  PatternSearch(const pcre2_code* code, std::string_view text)
      : code_(code), text_(text), budget_(most_rereads * (text.size() + first_window)) {
    // The setters of a context cannot fail.
    static_cast<void>(pcre2_set_heap_limit(limits_.get(), most_heap_kib));
  }

  /// Finds the first match from `from` on, and returns whether there is one.
  bool find(std::size_t from) {
    for (std::size_t window = first_window; from < text_.size();) {
      const std::size_t seen = start_of_character(text_, std::min(from + window, text_.size()));
      const int result = search(from, seen, window);
      const bool is_partial = result == PCRE2_ERROR_PARTIAL;
      if (result >= 0 && begin() < seen) return true;
      if (result == PCRE2_ERROR_MATCHLIMIT || (is_partial && begin() == from)) {
        window *= 4;
        if (window > budget_) refuse("it backtracks too much");
        budget_ -= window;
        continue;
      }
      if (result < 0 && !is_partial && result != PCRE2_ERROR_NOMATCH)
        refuse(describe_pcre2(result));
      if (window == first_window) {
        from = is_partial ? begin() : seen;
      } else {
        from = after_character(from);
        window = first_window;
      }
    }
    return false;
  }

  std::size_t begin() const { return bounds_[0]; }
  std::size_t end() const { return bounds_[1]; }

  std::size_t after_character(std::size_t at) const {
    std::string_view rest = text_.substr(at);
    take_character(rest);
    return text_.size() - rest.size();
  }

 private:
  [[noreturn]] static void refuse(std::string_view cause) {
    reject("the tokenizer's pattern cannot split this text: {}. Check its tokenizer.json.", cause);
  }

  /// A larger window tries only the position `from`.
  int search(std::size_t from, std::size_t seen, std::size_t window) {
    const std::size_t steps =
        std::min<std::size_t>(window * steps_per_byte, std::numeric_limits<std::uint32_t>::max());
    static_cast<void>(pcre2_set_match_limit(limits_.get(), static_cast<std::uint32_t>(steps)));
    static_cast<void>(
        pcre2_set_offset_limit(limits_.get(), window == first_window ? PCRE2_UNSET : from));
    return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), seen, from,
                       PCRE2_NO_UTF_CHECK | (seen < text_.size() ? PCRE2_PARTIAL_HARD : 0),
                       match_.get(), limits_.get());
  }

  const pcre2_code* code_;
  std::string_view text_;
  std::size_t budget_;
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_ =
      own_pcre2(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> limits_ =
      own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const PCRE2_SIZE* bounds_ = pcre2_get_ovector_pointer(match_.get());
};

}  // namespace

Pattern::Pattern(std::string_view translated) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* const code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_MULTILINE | PCRE2_NO_AUTO_CAPTURE | PCRE2_USE_OFFSET_LIMIT,
                    &error, &offset, nullptr);
  if (code == nullptr) reject("its pattern cannot be compiled: {}.", describe_pcre2(error));
  code_.reset(code, pcre2_code_free);
  // Where the system forbids generated code, PCRE2 interprets the pattern instead.
  static_cast<void>(pcre2_jit_compile(code, PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD));
}

Pattern Pattern::from_regex(std::string_view regex) {
  if (regex.size() > most_pattern_bytes) {
    reject("its pattern has more than {} bytes, which is the limit.", most_pattern_bytes);
  }
  return Pattern(RegexTranslator(regex).translate());
}

Pattern Pattern::from_literal(std::string_view text) {
  std::string escaped;
  while (!text.empty()) escaped += fmt::format("\\x{{{:X}}}", unsigned{take_character(text)});
  return Pattern(escaped);
}

Pattern Pattern::gpt2() {
  return from_regex(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
}

void Pattern::find_all(std::string_view text,
                       const std::function<void(std::size_t, std::size_t)>& visit) const {
  PatternSearch search(code_.get(), text);
  std::size_t last_end = std::string_view::npos;
  for (std::size_t from = 0; search.find(from);) {
    const std::size_t begin = search.begin();
    const std::size_t end = search.end();
    // An empty match does not count right after another match.
    if (std::exchange(last_end, end) != end) visit(begin, end);
    from = begin == end ? search.after_character(end) : end;
  }
}

}  // namespace lockstep::data
