// What std::filesystem tells of a path, for URLs too. A path that cannot be reached counts as
// missing, and reading it then says why.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::io {

bool path_exists(const std::filesystem::path& path);
bool is_file(const std::filesystem::path& path);
/// A bucket's folder is a prefix of its keys. A web server's is any URL that ends in a slash.
bool is_folder(const std::filesystem::path& path);

/// Returns a path that means the same from any working folder.
std::filesystem::path absolute_path(const std::filesystem::path& path);

/// Returns the names of what lies right in a folder. The caller adds the folder to an InputError.
std::vector<std::string> names_in(const std::filesystem::path& folder);

}  // namespace lockstep::io
