#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// Replaces each of this rank's gzipped files by its unpacked copy in the cache, which it makes if
/// there is none. All ranks call it together.
void unpack_all(std::vector<std::filesystem::path>& files, const OpenOptions& options);

}  // namespace lockstep::data
