#pragma once

#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// The paths, with one for each number of a range such as {000..127}. Refuses URLs, and braces
/// that stand for too many.
std::vector<std::string> expand_ranges(const Paths& paths);

/// Whether it has wildcards or braces, and is not the name of something that exists.
bool is_pattern(const std::string& path);

/// The folders with which all of a pattern's matches start. A folder that exists is no pattern,
/// whatever its name.
std::string fixed_prefix(const std::string& pattern);

/// What a shell would make of the pattern, in no particular order.
std::vector<std::string> matches_of(const std::string& pattern);

}  // namespace lockstep::data
