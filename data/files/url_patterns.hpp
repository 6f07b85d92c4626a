// Patterns and folders in object stores, which have only keys and prefixes. They follow the rules
// of those on a disk, so that a copy of a data set gives the same files in the same order.
#pragma once

#include <cstddef>
#include <string>

#include "data/files/paths.hpp"

namespace lockstep::data {

/// Returns where a URL's first wildcard or brace lies, or npos.
std::size_t first_wildcard_of_url(const std::string& url);

/// `visit_files` for a URL.
PathArgument visit_objects(const std::string& url, const FileVisitor& visit);

}  // namespace lockstep::data
