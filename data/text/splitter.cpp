#include "data/text/splitter.hpp"

#include <algorithm>
#include <span>

#include "data/text/vocabulary.hpp"

namespace lockstep::data {
namespace {

using Behavior = PreTokenizer::Behavior;

bool joins_previous(Behavior behavior, bool previous_matches, bool matches) {
  return (behavior == Behavior::contiguous && previous_matches == matches) ||
         (behavior == Behavior::merged_with_previous && !previous_matches && matches) ||
         (behavior == Behavior::merged_with_next && previous_matches && !matches);
}

/// Visits the pieces that one step makes of the text, none of which is empty.
void cut_by_step(const PreTokenizer& step, std::string_view text, const WordVisitor& visit) {
  // The piece from `begin` to `end` waits, since the next stretch may join it.
  std::size_t begin = 0;
  std::size_t end = 0;
  bool previous_matches = false;
  const auto flush = [&] {
    const bool is_removed = step.behavior == Behavior::removed && previous_matches;
    if (end > begin && !is_removed) visit(text.substr(begin, end - begin));
    begin = end;
  };
  const auto extend = [&](std::size_t to, bool matches) {
    if (!joins_previous(step.behavior, previous_matches, matches)) flush();
    end = to;
    previous_matches = matches;
  };
  const auto on_match = [&](std::size_t from, std::size_t to) {
    if (from > end) extend(from, step.inverts);
    extend(to, !step.inverts);
  };
  if (step.pattern) step.pattern->find_all(text, std::cref(on_match));
  for (std::string_view rest = text; step.test != nullptr && !rest.empty();) {
    const std::size_t from = text.size() - rest.size();
    if (step.test(take_character(rest))) on_match(from, text.size() - rest.size());
  }
  if (end < text.size()) extend(text.size(), step.inverts);
  flush();
}

void cut_by_steps(std::span<const PreTokenizer> steps, std::string_view text,
                  const WordVisitor& visit) {
  const PreTokenizer& step = steps.front();
  std::string with_space;
  if (step.adds_prefix_space && !text.starts_with(' ')) text = with_space.assign(" ").append(text);
  if (steps.size() == 1) return cut_by_step(step, text, visit);
  cut_by_step(step, text, [&](std::string_view piece) {
    if (!step.is_byte_level) return cut_by_steps(steps.subspan(1), piece, visit);
    cut_by_steps(steps.subspan(1), spell_bytes(piece),
                 [&](std::string_view spelling) { visit(bytes_of_spelling(spelling)); });
  });
}

bool is_within_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before))) ||
         (!after.empty() && is_word_character(first_character(after)));
}

}  // namespace

void AddedTokens::add(const std::string& content, const AddedToken& token) {
  if (content.empty()) return;
  tokens_[content] = token;
  first_bytes_.set(static_cast<unsigned char>(content.front()));
  longest_ = std::max(longest_, content.size());
}

const AddedTokens::Map::value_type* AddedTokens::longest_at_start(std::string_view text) const {
  // If the last token that sorts before the text is no prefix of it, only a prefix of both can be.
  for (text = text.substr(0, longest_); !text.empty();) {
    auto found = tokens_.upper_bound(text);
    if (found == tokens_.begin()) break;
    if (text.starts_with((--found)->first)) return &*found;
    text = text.substr(0, std::ranges::mismatch(text, found->first).in1 - text.begin());
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, const WordVisitor& between,
                        const TokenVisitor& visit) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size() && longest_ > 0;) {
    const auto* const found = first_bytes_[static_cast<unsigned char>(text[at])]
                                  ? longest_at_start(text.substr(at))
                                  : nullptr;
    if (found == nullptr) {
      ++at;
      continue;
    }
    const auto& [content, token] = *found;
    const std::string_view before = text.substr(0, at);
    at += content.size();
    if (token.single_word && is_within_word(before, text.substr(at))) continue;
    std::string_view rest = before.substr(std::min(done, before.size()));
    if (token.lstrip) rest = strip_right(rest);
    if (!rest.empty()) between(rest);
    visit(token.id);
    done = token.rstrip ? text.size() - strip_left(text.substr(std::max(at, done))).size() : at;
  }
  if (done < text.size()) between(text.substr(done));
}

std::string WordSplitter::normalized(std::string_view text) const {
  std::string normal(text);
  for (const Normalizer normalizer : normalizers) normal = normalize(normal, normalizer);
  return normal;
}

void WordSplitter::split(std::string_view text, const WordVisitor& word,
                         const TokenVisitor& token) const {
  const WordVisitor on_normal = [&](std::string_view piece) { cut_by_steps(steps, piece, word); };
  const WordVisitor on_raw = [&](std::string_view piece) {
    if (normalizers.empty()) return normalized_tokens.split(piece, on_normal, token);
    normalized_tokens.split(normalized(piece), on_normal, token);
  };
  while (!text.empty()) {
    const std::size_t valid = valid_utf8_prefix(text);
    raw_tokens.split(text.substr(0, valid), on_raw, token);
    if (valid == text.size()) break;
    word(text.substr(valid, 1));
    text.remove_prefix(valid + 1);
  }
}

}  // namespace lockstep::data
