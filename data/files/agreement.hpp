#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/files/file_set.hpp"
#include "data/files/listing.hpp"

namespace lockstep::data {

/// The files of a data set, as all ranks agree on them.
struct Agreement {
  /// What messages call the whole.
  std::string name;
  /// Its entries are in the same order on all ranks. Those of other hosts are among them.
  Listing listing;
  /// Where this rank reads each entry, or nothing if it cannot. Empty for images, which are many.
  std::vector<std::filesystem::path> paths;
};

/// Lists, unpacks and compares every rank's files. All ranks call it together, and all throw the
/// same InputError.
Agreement agree_on_files(const Paths& paths, const OpenOptions& options);

/// For any format but images.
FileSet to_file_set(const Agreement& agreed);

}  // namespace lockstep::data
