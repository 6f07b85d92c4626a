#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

#include <lockstep/core/spelling.hpp>

namespace lockstep {
namespace {

/// Levenshtein's distance: how many letters must be added, removed or replaced.
std::size_t distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> closest(std::string_view typed, std::span<const std::string> names) {
  std::string word(typed);
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  std::optional<std::string> best;
  std::size_t least = (word.size() + 1) / 3 + 1;
  for (const std::string& name : names) {
    // So a word of megabytes costs no more than a short one.
    if (word.size() >= name.size() + least) continue;
    const bool abbreviates = word.size() >= 3 && name.starts_with(word);
    const std::size_t edits = std::min(distance(word, name), abbreviates ? 1 : least);
    if (edits < least) {
      least = edits;
      best = name;
    }
  }
  return best;
}

}  // namespace lockstep
