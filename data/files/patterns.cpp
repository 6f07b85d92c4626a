#include "data/files/patterns.hpp"

#include <algorithm>
#include <charconv>
#include <memory>
#include <new>
#include <optional>
#include <system_error>
#include <utility>

#include <fnmatch.h>
#include <glob.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data {
namespace {

constexpr const char* wildcards = "*?[{";
constexpr std::int64_t most_expanded = 1'000'000;
constexpr std::int64_t most_braces = 64;

bool exists(const std::string& path) {
  std::error_code unreachable;
  return std::filesystem::exists(path, unreachable);
}

/// How much of a path is taken literally: the folders before the first wildcard, and those with
/// wildcards in their names for as long as they exist.
std::size_t literal_length(const std::string& path) {
  for (std::size_t from = 0;;) {
    const std::size_t wildcard = path.find_first_of(wildcards, from);
    const std::size_t slash = path.find('/', wildcard);
    if (slash == path.npos || !exists(path.substr(0, slash))) return path.rfind('/', wildcard) + 1;
    from = slash;
  }
}

/// {first..last}, from `begin` to `end` of a path.
struct NumberRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::size_t digits = 0;
};

/// The range whose brace is at `at`, if that is one.
std::optional<NumberRange> range_at(std::string_view path, std::size_t at) {
  const char* const start = path.data() + at + 1;
  const char* const end = path.data() + path.size();
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  const auto [dots, no_first] = std::from_chars(start, end, first);
  if (no_first != std::errc() || !std::string_view(dots, end).starts_with(".."))
    return std::nullopt;
  const auto [close, no_last] = std::from_chars(dots + 2, end, last);
  if (no_last != std::errc() || close == end || *close != '}' || last < first) return std::nullopt;
  return NumberRange{at, static_cast<std::size_t>(close + 1 - path.data()), first, last,
                     static_cast<std::size_t>(dots - start)};
}

/// How many paths the ranges and the {a,b} of a pattern stand for, without making them.
double count_expansions(std::string_view pattern) {
  struct Braces {
    double before_comma = 0;
    double since_comma = 1;
  };
  std::vector<Braces> open(1);
  const auto close = [&] {
    const double count = open.back().before_comma + open.back().since_comma;
    open.pop_back();
    open.back().since_comma *= count;
  };
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern[at] == '{') {
      const NumberRange range = range_at(pattern, at).value_or(NumberRange());
      open.push_back({.since_comma = static_cast<double>(range.last - range.first + 1)});
    } else if (pattern[at] == ',' && open.size() > 1) {
      open.back().before_comma += std::exchange(open.back().since_comma, 1);
    } else if (pattern[at] == '}' && open.size() > 1) {
      close();
    }
  }
  while (open.size() > 1) close();
  return open.front().since_comma;
}

/// Expands the ranges from the place `from` on.
void expand(const std::string& path, std::size_t from, std::vector<std::string>& to) {
  for (std::size_t at = path.find('{', from); at != path.npos; at = path.find('{', at + 1)) {
    const std::optional<NumberRange> range = range_at(path, at);
    if (!range || (at > 0 && path[at - 1] == '\\')) continue;
    for (std::int64_t number = range->first; number <= range->last; ++number) {
      expand(fmt::format("{}{:0{}}{}", path.substr(0, range->begin), number, range->digits,
                         path.substr(range->end)),
             at, to);
    }
    return;
  }
  to.push_back(path);
}

/// Refuses, before any is expanded, braces that would take too long.
void check_braces(const Paths& paths) {
  double total = 0;
  for (const std::filesystem::path& given : paths) {
    const std::string& path = given.native();
    if (!is_pattern(path)) continue;
    const std::string_view pattern = std::string_view(path).substr(literal_length(path));
    if (std::ranges::count(pattern, '{') > most_braces) {
      reject("{:.200} has more than {} braces, which is the limit. Use a *.", path, most_braces);
    }
    total += count_expansions(pattern);
    if (total > most_expanded) {
      reject("with {:.200}, the braces stand for more than {} files. Check them, or use a *.", path,
             format_count(most_expanded));
    }
  }
}

}  // namespace

std::vector<std::string> expand_ranges(const Paths& paths) {
  check_braces(paths);
  std::vector<std::string> expanded;
  for (const std::filesystem::path& path : paths) {
    const bool is_remote =
        fnmatch("[A-Za-z]*://*", path.c_str(), 0) == 0 || path.native().starts_with("pipe:");
    if (is_remote && !exists(path)) {
      reject("{} is a URL, and only files are read. Mount the storage, or copy the data to a disk.",
             path.string());
    }
    expand(path, is_pattern(path) ? literal_length(path) : std::string::npos, expanded);
  }
  return expanded;
}

bool is_pattern(const std::string& path) {
  return path.find_first_of(wildcards) != std::string::npos && !exists(path);
}

std::string fixed_prefix(const std::string& pattern) {
  return pattern.substr(0, literal_length(pattern));
}

std::vector<std::string> matches_of(const std::string& pattern) {
  const std::size_t literal = literal_length(pattern);
  std::string escaped;
  for (const char letter : pattern.substr(0, literal)) {
    if (std::string_view("*?[]{}\\").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  escaped += pattern.substr(literal);

  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  const int status = glob(escaped.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  if (status == GLOB_NOSPACE) throw std::bad_alloc();
  if (status != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace lockstep::data
