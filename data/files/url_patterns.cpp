#include "data/files/url_patterns.hpp"

#include <algorithm>
#include <string_view>
#include <vector>

#include <fnmatch.h>

#include "core/fail.hpp"
#include "io/file_system.hpp"
#include "io/input_file.hpp"
#include "io/stores.hpp"

namespace lockstep::data {
namespace {

/// Appends the pattern once for each choice that its {a,b} allow.
void append_alternatives(const std::string& pattern, std::vector<std::string>& to) {
  std::vector<std::size_t> cuts;
  int depth = 0;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char letter = pattern[at];
    if (letter == '\\') ++at;
    if (letter == '{') ++depth;
    if (depth == 1 && (letter == '{' || letter == ',' || letter == '}')) cuts.push_back(at);
    if (letter != '}' || depth == 0 || --depth > 0) continue;
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      append_alternatives(pattern.substr(0, cuts.front()) +
                              pattern.substr(cuts[i - 1] + 1, cuts[i] - cuts[i - 1] - 1) +
                              pattern.substr(at + 1),
                          to);
    }
    return;
  }
  to.push_back(pattern);
}

/// A key that ends in a slash only marks a folder.
bool is_data_key(std::string_view key) {
  if (key.empty() || key.ends_with('/')) return false;
  const std::filesystem::path steps = key;
  return std::none_of(steps.begin(), steps.end(), [](auto& s) { return is_junk(s.native()); });
}

/// Visits the objects that a pattern without braces matches, and returns whether to go on.
bool visit_matches(std::string pattern, const std::string& prefix, const io::Stores& stores,
                   const FileVisitor& visit) {
  const std::size_t wildcard = first_wildcard_of_url(pattern);
  if (wildcard == pattern.npos && !io::is_folder(pattern)) {
    // On a disk, a missing alternative is left out. Here it may only be denied, so it is reported.
    io::naming(pattern, [&] { return io::RandomFile(pattern).size(); });
    return visit(prefix, {pattern.substr(prefix.size()), false, false});
  }
  const std::string start = pattern.substr(0, wildcard);
  const bool wants_folders = pattern.ends_with('/');
  pattern.erase(0, prefix.size());
  if (pattern.ends_with('/')) pattern.pop_back();
  constexpr int rules = FNM_PATHNAME | FNM_PERIOD;
  for (const std::string& url : io::naming(start, [&] { return stores.list(start); })) {
    std::string key = url.substr(prefix.size());
    if (fnmatch(pattern.c_str(), key.c_str(), rules | FNM_LEADING_DIR) != 0) continue;
    const bool in_folder = fnmatch(pattern.c_str(), key.c_str(), rules) != 0;
    if (!is_data_key(key) || (wants_folders && !in_folder)) continue;
    if (!visit(prefix, {std::move(key), in_folder, false})) return false;
  }
  return true;
}

}  // namespace

std::size_t first_wildcard_of_url(const std::string& url) {
  return url.find_first_of("*?[{\\", url.find('/', url.find("//") + 2));
}

PathArgument visit_objects(const std::string& url, const FileVisitor& visit) {
  const io::StoreScope scope;
  if (const std::size_t wildcard = first_wildcard_of_url(url); wildcard != url.npos) {
    const std::string prefix = url.substr(0, url.rfind('/', wildcard) + 1);
    std::vector<std::string> patterns;
    append_alternatives(url, patterns);
    for (const std::string& pattern : patterns) {
      if (!visit_matches(pattern, prefix, scope.stores(), visit)) break;
    }
    return {prefix, fmt::format("{} matches no file of data. Check the pattern.", url)};
  }
  if (io::is_folder(url)) {
    const std::string prefix = url.ends_with('/') ? url : url + '/';
    for (const std::string& name : io::naming(url, [&] { return scope.stores().list(prefix); })) {
      std::string key = name.substr(prefix.size());
      if (is_data_key(key) && !visit(prefix, {std::move(key), true, false})) break;
    }
    return {prefix, fmt::format("{}: no file of data lies in this folder. Check its name.", url)};
  }
  try {
    const io::RandomFile exists(url);
  } catch (const InputError& error) {
    return {"", fmt::format("{}: {}", url, error.what())};
  }
  const std::string_view name = base_name(url);
  const std::string prefix = url.substr(0, url.size() - name.size());
  visit(prefix, {std::string(name), false, false});
  return {prefix, ""};
}

}  // namespace lockstep::data
