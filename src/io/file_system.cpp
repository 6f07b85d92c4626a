#include "io/file_system.hpp"

#include <system_error>

#include "core/fail.hpp"
#include "io/random_file.hpp"
#include "io/remote/url.hpp"

namespace lockstep::io {
namespace {

std::string with_slash(const std::filesystem::path& url) {
  const std::string name = without_secrets(url);
  return name.ends_with('/') ? name : name + '/';
}

}  // namespace

bool path_exists(const std::filesystem::path& path) {
  std::error_code unreachable;
  if (!is_url(path)) return std::filesystem::exists(path, unreachable);
  const StoreScope scope;
  return is_file(path) || is_folder(path);
}

bool is_file(const std::filesystem::path& path) {
  std::error_code unreachable;
  return is_url(path) ? stamp_of(path).has_value()
                      : std::filesystem::is_regular_file(path, unreachable);
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code unreachable;
  if (!is_url(path)) return std::filesystem::is_directory(path, unreachable);
  const StoreScope scope;
  try {
    const remote::Url url = remote::parse_url(path.native());
    if (url.path.empty() || url.path.ends_with('/')) return true;
    // Some tools mark a folder with an empty object of its name.
    return url.is_in_bucket() && stamp_of(path).value_or(FileStamp()).size == 0 &&
           scope.stores().has_any(with_slash(path));
  } catch (const InputError&) {
    return false;
  }
}

std::filesystem::path absolute_path(const std::filesystem::path& path) {
  return is_url(path) ? path : std::filesystem::absolute(path);
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  if (is_url(folder)) {
    const std::string prefix = with_slash(folder);
    for (const std::string& url : Stores::current().list(prefix)) {
      const std::string name = url.substr(0, url.find('/', prefix.size())).substr(prefix.size());
      if (!name.empty() && (names.empty() || names.back() != name)) names.push_back(name);
    }
    return names;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) reject("{}.", error.message());
  return names;
}

}  // namespace lockstep::io
