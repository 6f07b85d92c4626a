#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "data/files/file_set.hpp"
#include "data/files/listing.hpp"

namespace lockstep::data {

/// Where this rank reads a file. The path is empty if it cannot.
struct LocalFile {
  std::filesystem::path path;
  Snapshot snapshot;
};

/// The files of a data set, as all ranks agree on them.
struct Agreement {
  /// What messages call the whole.
  std::string name;
  /// Its entries are in the same order on all ranks. Those of other hosts are among them.
  Listing listing;
  /// One for each entry. Empty for images, which are many.
  std::vector<LocalFile> local;
  /// Null unless it holds some of them.
  std::shared_ptr<const Cache> cache;
};

/// Lists, unpacks and compares every rank's files. All ranks call it together, and all throw the
/// same InputError.
Agreement agree_on_files(const Paths& paths, const OpenOptions& options);

/// For any format but images.
FileSet to_file_set(const Agreement& agreed);

}  // namespace lockstep::data
