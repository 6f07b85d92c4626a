#include "data/files/walk.hpp"

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "data/files/names.hpp"
#include "data/files/patterns.hpp"
#include "data/sampling/overlap.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// Deeper than this, a link leads back to its own folder.
constexpr int most_depth = 24;

/// Visits the files below `prefix + folder`, and returns whether to go on.
bool walk(const std::string& prefix, const std::string& folder, const FileVisitor& visit,
          int depth = 0) {
  const std::string path = prefix + folder;
  if (depth > most_depth) {
    reject("{}: folders lie more than {} deep. Remove the link that loops.", path, most_depth);
  }
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    const std::string_view name = base_name(entry->path().native());
    if (is_clutter(name)) continue;
    std::string key = folder + std::string(name);
    std::error_code broken_link;  // Whoever reads it will say so.
    const bool go_on = entry->is_directory(broken_link)
                           ? walk(prefix, key + '/', visit, depth + 1)
                           : visit(prefix, {std::move(key), true, entry->is_symlink(broken_link)});
    if (!go_on) return false;
  }
  if (error) reject("{}: cannot read the folder: {}.", path, error.message());
  return true;
}

}  // namespace

Listing::Argument visit_files(const std::string& path, const FileVisitor& visit) {
  std::error_code error;
  if (is_pattern(path)) {
    const std::string prefix = fixed_prefix(path);
    for (const std::string& match : matches_of(path)) {
      std::string key = match.substr(prefix.size());
      if (key.ends_with('/')) key.pop_back();
      const fs::path steps = key;
      if (std::any_of(steps.begin(), steps.end(), [](auto& s) { return is_clutter(s.native()); })) {
        continue;
      }
      const bool go_on = fs::is_directory(match, error) ? walk(prefix, key + '/', visit)
                                                        : visit(prefix, {std::move(key)});
      if (!go_on) break;
    }
    return {prefix, fmt::format("{} matches no file of data. Check the pattern.", path)};
  }
  if (fs::is_directory(path, error)) {
    const std::string prefix = path.ends_with('/') ? path : path + '/';
    walk(prefix, "", visit);
    return {prefix, fmt::format("{}: this is a folder, with no file of data in it.", path)};
  }
  if (error) return {"", fmt::format("{}: cannot read it: {}.", path, error.message())};
  const std::string_view name = base_name(path);
  const std::string prefix = path.substr(0, path.size() - name.size());
  visit(prefix, {std::string(name)});
  return {prefix, ""};
}

void visit_files_leniently(const Paths& paths, const FileVisitor& visit) {
  try {
    for (const std::string& path : expand_ranges(paths)) visit_files(path, visit);
  } catch (const InputError&) {
    // Paths that cannot be listed cannot be opened either.
  }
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
      visit_files(path, [&](const std::string&, const FoundFile& file) {
        if (format == Format::by_extension) format = format_by_name(file.key);
        return format == Format::by_extension;
      });
      if (format == Format::by_extension) format = format_by_name(path);
      if (format != Format::by_extension) break;
    }
  } catch (const InputError&) {
    // Opening says what is wrong, on all ranks.
  }
  return format;
}

}  // namespace lockstep::data
