// Gives the data sets of an HDF5 or NetCDF-4 file as arrays, which stay in the file. The caller
// adds the file's name to any InputError.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "data/files/array_keys.hpp"
#include "data/files/open_files.hpp"
#include "io/hdf5/chunk_cache.hpp"

namespace lockstep::data {

/// What the files of one data set share.
struct Hdf5Reading {
  /// Takes a line for the user. Only the first on each topic is worth showing.
  using Note = std::function<void(const std::string& topic, std::string line)>;

  Hdf5Reading(const OpenOptions& open_options, Note take_note);

  const OpenOptions& options;
  Note note;
  std::shared_ptr<io::hdf5::ChunkCache> cache;
  /// The size of the arrays so far whose chunks hold many examples, and must be unpacked whole.
  double bytes_in_wide_chunks = 0;
};

/// The result borrows `reading`, but the arrays that it opens do not.
std::unique_ptr<ArrayFile> open_hdf5(const OpenFile& file, Hdf5Reading& reading);

}  // namespace lockstep::data
