#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/files/contents.hpp"

namespace lockstep::data {

class Cache;

/// One file of a data set.
struct DataFile {
  /// As the user knows it, for messages.
  std::string name;
  /// Where this rank reads it: the file itself, or its unpacked copy. Empty if this rank has none.
  std::filesystem::path path;
  /// Of what `path` holds.
  std::int64_t bytes = 0;
  /// Of the contents as far as they were compared, and not of the name or the time.
  std::uint64_t fingerprint = 0;
  /// The ranks that have it. Empty if all do.
  std::vector<int> readers;
  /// Of what `path` holds, by which OpenFiles notices a change.
  Snapshot snapshot;
  /// Keeps an unpacked copy from being removed.
  std::shared_ptr<const Cache> cache;
};

/// A file that is read as it is, and that the ranks do not compare. Throws InputError, with the
/// cause alone.
DataFile examine_file(const std::filesystem::path& path);

/// A data set's files, in the order that all ranks agree on.
struct FileSet {
  /// What messages call the whole.
  std::string name;
  Format format = Format::by_extension;
  std::vector<DataFile> files;
  /// For `Source::notes`, such as which files of a folder were left out.
  std::vector<std::string> notes;

  /// Of all the files, in their order.
  std::uint64_t fingerprint() const;
};

}  // namespace lockstep::data
