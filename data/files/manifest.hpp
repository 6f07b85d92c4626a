// The first stage of opening a data set: each host lists its files, and the ranks agree on one
// list, the manifest. Hosts may have their own copies of the files, or different files altogether.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/distributed.hpp"
#include "data/files/file_set.hpp"
#include "data/files/paths.hpp"

namespace lockstep::data {

/// The files that one rank finds. There may be millions, so it holds little for each.
struct Listing {
  struct Entry {
    /// The path below its argument's prefix. A labelled image's starts with its class and a slash.
    std::string key;
    /// Indices into the listing's `arguments` and `readers`.
    int argument = 0;
    int readers = 0;
    FileDigest digest;
  };

  Format format = Format::by_extension;
  std::vector<PathArgument> arguments;
  /// Sorted by argument, and then by key.
  std::vector<Entry> entries;
  /// The different sets of ranks that can read a file. The first is empty, and stands for all.
  std::vector<std::vector<int>> readers{{}};
  std::vector<std::string> notes;
  /// Whether every file is in `OpenOptions::validation`. Then none has been left out.
  bool is_validation_set = false;

  /// Returns the path that the user knows the file by.
  std::string name(const Entry& entry) const {
    return arguments[entry.argument].prefix + entry.key;
  }
};

/// Expands ranges, patterns and folders, and leaves out the validation set's files. A path that
/// yields nothing is no error yet, since another host may have it.
Listing list_files(const Paths& paths, const OpenOptions& options, const Heartbeat& heartbeat);

/// Where this rank reads a file. The path is empty if it cannot.
struct LocalFile {
  std::filesystem::path path;
  Snapshot snapshot;
};

/// The files of a data set, as all ranks agree on them.
struct Manifest {
  /// What messages call the data set.
  std::string name;
  /// Its entries are in the same order on all ranks, and include the files of other hosts.
  Listing listing;
  /// One for each entry of the listing. Empty for images, of which there are too many.
  std::vector<LocalFile> local;
  /// Null unless some of the files are read from unpacked copies.
  std::shared_ptr<const Cache> cache;
};

/// Lists, unpacks and compares every rank's files. All ranks call it together, and all throw the
/// same InputError. The caller holds an io::StoreScope until it has opened them.
Manifest build_manifest(const Paths& paths, const OpenOptions& options);

/// Replaces each local file that is gzipped, or is a table in another encoding than UTF-8, by a
/// plain copy in the cache. All ranks call it together, with the `view_of` their paths.
void unpack_all(Manifest& files, const OpenOptions& options, const std::string& view);

/// Returns the files as a reader takes them. Images are read from the manifest itself.
FileSet to_file_set(const Manifest& manifest);

/// Returns the error for a training set that has only the validation set's files.
std::string nothing_left_to_train_on(const std::string& name, const Paths& validation);

}  // namespace lockstep::data
