#include "data/files/patterns.hpp"

#include <algorithm>
#include <charconv>
#include <memory>
#include <new>
#include <optional>
#include <system_error>

#include <fnmatch.h>
#include <glob.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data {
namespace {

constexpr const char* wildcards = "*?[{";
constexpr std::int64_t most_in_ranges = 1'000'000;

bool exists(const std::string& path) {
  std::error_code unreachable;
  return std::filesystem::exists(path, unreachable);
}

/// {first..last}, from `begin` to `end` of a path.
struct NumberRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::size_t digits = 0;
};

std::optional<NumberRange> find_range(std::string_view path) {
  const char* const end = path.data() + path.size();
  for (std::size_t at = path.find('{'); at != path.npos; at = path.find('{', at + 1)) {
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    const char* const start = path.data() + at + 1;
    const auto [dots, no_first] = std::from_chars(start, end, first);
    if (no_first != std::errc() || !std::string_view(dots, end).starts_with("..")) continue;
    const auto [close, no_last] = std::from_chars(dots + 2, end, last);
    if (no_last != std::errc() || close == end || *close != '}' || last < first) continue;
    return NumberRange{at, static_cast<std::size_t>(close + 1 - path.data()), first, last,
                       static_cast<std::size_t>(dots - start)};
  }
  return std::nullopt;
}

/// `each` is how many paths every one of these will bring the total to.
void expand(const std::string& path, std::int64_t each, std::vector<std::string>& to) {
  const std::optional<NumberRange> range = find_range(path);
  if (!range || exists(path)) return to.push_back(path);
  const std::int64_t count = each * (range->last - range->first + 1);
  if (count > most_in_ranges) {
    reject("{} stands for more than {} files. Check the range, or use a *.", path,
           format_count(most_in_ranges));
  }
  for (std::int64_t number = range->first; number <= range->last; ++number) {
    expand(fmt::format("{}{:0{}}{}", path.substr(0, range->begin), number, range->digits,
                       path.substr(range->end)),
           count, to);
  }
}

}  // namespace

std::vector<std::string> expand_ranges(const Paths& paths) {
  std::vector<std::string> expanded;
  for (const std::filesystem::path& path : paths) {
    const bool is_remote =
        fnmatch("[A-Za-z]*://*", path.c_str(), 0) == 0 || path.native().starts_with("pipe:");
    if (is_remote && !exists(path)) {
      reject("{} is a URL, and only files are read. Mount the storage, or copy the data to a disk.",
             path.string());
    }
    expand(path, 1, expanded);
  }
  return expanded;
}

bool is_pattern(const std::string& path) {
  return path.find_first_of(wildcards) != std::string::npos && !exists(path);
}

std::string fixed_prefix(const std::string& pattern) {
  return pattern.substr(0, pattern.rfind('/', pattern.find_first_of(wildcards)) + 1);
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  const int status = glob(pattern.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &found);
  if (status == GLOB_NOSPACE) throw std::bad_alloc();
  if (status != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

}  // namespace lockstep::data
