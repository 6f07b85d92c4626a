// Expands ranges, patterns and folders into files. A name that exists is never a pattern, so a
// folder may be called "run[1]".
#include "data/files/paths.hpp"

#include <algorithm>
#include <charconv>
#include <memory>
#include <new>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include <fnmatch.h>
#include <glob.h>

#include "core/fail.hpp"
#include "core/packing.hpp"
#include "core/text.hpp"
#include "data/files/remote.hpp"
#include "data/files/url_patterns.hpp"
#include "data/sampling/overlap.hpp"
#include "io/file_system.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr const char* wildcards = "*?[{";
constexpr std::int64_t most_expanded = 1'000'000;
constexpr std::int64_t most_braces = 64;

/// Returns how much of a path is literal: the folders before the first wildcard, and those with
/// wildcards in their names for as long as they exist.
std::size_t literal_length(const std::string& path) {
  if (io::is_url(path)) return path.rfind('/', first_wildcard_of_url(path)) + 1;
  for (std::size_t from = 0;;) {
    const std::size_t wildcard = path.find_first_of(wildcards, from);
    const std::size_t slash = path.find('/', wildcard);
    if (slash == path.npos || !io::path_exists(path.substr(0, slash)))
      return path.rfind('/', wildcard) + 1;
    from = slash;
  }
}

/// A range {first..last}, which lies from `begin` to `end` of a path.
struct NumberRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::size_t digits = 0;
};

/// Parses the range whose opening brace is at `at`, if there is one.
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

/// Counts the paths that a pattern's ranges and {a,b} stand for, without making them.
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

/// Appends the path once for each value of the ranges that start at `from` or later.
void append_expansions(const std::string& path, std::size_t from, std::vector<std::string>& to) {
  for (std::size_t at = path.find('{', from); at != path.npos; at = path.find('{', at + 1)) {
    const std::optional<NumberRange> range = range_at(path, at);
    if (!range || (at > 0 && path[at - 1] == '\\')) continue;
    for (std::int64_t number = range->first; number <= range->last; ++number) {
      append_expansions(fmt::format("{}{:0{}}{}", path.substr(0, range->begin), number,
                                    range->digits, path.substr(range->end)),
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

/// Returns the paths that a shell would make of the pattern, in no particular order.
std::vector<std::string> glob_matches(const std::string& pattern) {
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

/// Folders that nest deeper than this are taken for a symbolic link that loops.
constexpr int most_depth = 24;

/// Visits the files below `prefix + folder`, and returns whether to go on.
bool visit_folder(const std::string& prefix, const std::string& folder, const FileVisitor& visit,
                  int depth = 0) {
  const std::string path = prefix + folder;
  if (depth > most_depth) {
    reject("{}: folders lie more than {} deep. Remove the link that loops.", path, most_depth);
  }
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    const std::string_view name = base_name(entry->path().native());
    if (is_junk(name)) continue;
    std::string key = folder + std::string(name);
    std::error_code broken_link;  // Reading the file reports this.
    const bool go_on = entry->is_directory(broken_link)
                           ? visit_folder(prefix, key + '/', visit, depth + 1)
                           : visit(prefix, {std::move(key), true, entry->is_symlink(broken_link)});
    if (!go_on) return false;
  }
  if (error) reject("{}: cannot read the folder: {}.", path, error.message());
  return true;
}

}  // namespace

std::vector<std::string> expand_ranges(const Paths& given) {
  const Paths paths = without_secrets(given);
  check_braces(paths);
  std::vector<std::string> expanded;
  for (const std::filesystem::path& path : paths) {
    const bool has_scheme =
        fnmatch("[A-Za-z]*://*", path.c_str(), 0) == 0 || path.native().starts_with("pipe:");
    if (has_scheme && !io::is_url(path) && !io::path_exists(path)) {
      // The rest may hold a password.
      reject(
          "{}: is no kind of URL that is read. Give s3://, gs://, http:// or https://, or mount "
          "the storage.",
          path.native().substr(0, path.native().find(':')));
    }
    append_expansions(path, is_pattern(path) ? literal_length(path) : std::string::npos, expanded);
  }
  return expanded;
}

bool is_pattern(const std::string& path) {
  if (io::is_url(path)) return first_wildcard_of_url(path) != std::string::npos;
  return path.find_first_of(wildcards) != std::string::npos && !io::path_exists(path);
}

PathArgument visit_files(const std::string& path, const FileVisitor& visit) {
  if (io::is_url(path)) return visit_objects(path, visit);
  std::error_code error;
  if (is_pattern(path)) {
    const std::string prefix = path.substr(0, literal_length(path));
    for (const std::string& match : glob_matches(path)) {
      std::string key = match.substr(prefix.size());
      if (key.ends_with('/')) key.pop_back();
      const fs::path steps = key;
      if (std::any_of(steps.begin(), steps.end(), [](auto& s) { return is_junk(s.native()); })) {
        continue;
      }
      const bool go_on = fs::is_directory(match, error) ? visit_folder(prefix, key + '/', visit)
                                                        : visit(prefix, {std::move(key)});
      if (!go_on) break;
    }
    return {prefix, fmt::format("{} matches no file of data. Check the pattern.", path)};
  }
  if (fs::is_directory(path, error)) {
    const std::string prefix = path.ends_with('/') ? path : path + '/';
    visit_folder(prefix, "", visit);
    return {prefix, fmt::format("{}: this is a folder, with no file of data in it.", path)};
  }
  if (error) return {"", fmt::format("{}: cannot read it: {}.", path, error.message())};
  const std::string_view name = base_name(path);
  const std::string prefix = path.substr(0, path.size() - name.size());
  visit(prefix, {std::string(name)});
  return {prefix, ""};
}

void visit_files_leniently(const Paths& paths, const FileVisitor& visit) {
  const io::StoreScope scope;
  try {
    for (const std::string& path : expand_ranges(paths)) visit_files(path, visit);
  } catch (const InputError&) {
    // Paths that cannot be listed cannot be opened either.
  }
}

std::string view_of(const Paths& paths) {
  Packer view;
  const auto identify = [&](const fs::path& path) {
    const auto [device, inode] = io::stamp_of(path).value_or(io::FileStamp()).identity;
    view.put(device).put(inode);
  };
  // A shell may have expanded a pattern to many paths, so only the first of a folder is looked up.
  std::set<fs::path> folders;
  for (const fs::path& path : paths) {
    view.put(path.native());
    if (io::is_url(path) || !folders.insert(path.parent_path()).second) continue;
    identify(path);
    identify(path.native().substr(0, literal_length(path)) + '.');
  }
  return view.take();
}

std::vector<fs::path> files_of(const Paths& paths) {
  std::vector<fs::path> files;
  visit_files_leniently(paths, [&](const std::string& prefix, const FoundFile& file) {
    files.emplace_back(prefix + file.key);
    return true;
  });
  return files;
}

Format format_of(const Paths& paths) {
  Format format = Format::by_extension;
  try {
    for (const std::string& path : expand_ranges(paths)) {
      // Every rank asks this, and a pattern may match millions of files.
      const Format named = is_pattern(path) ? format_by_name(path) : Format::by_extension;
      if (named != Format::by_extension) return named;
      visit_files(path, [&](const std::string&, const FoundFile& file) {
        // HDF5 files in a folder may only lie beside the data.
        const Format own = format_by_name(file.key);
        if (own != Format::by_extension) format = own;
        return own == Format::by_extension || (own == Format::hdf5 && file.in_folder);
      });
      if (format == Format::by_extension) format = format_by_name(path);
      if (format != Format::by_extension) break;
    }
  } catch (const InputError&) {
    // `open` reports the error, on all ranks.
  }
  return format;
}

}  // namespace lockstep::data
