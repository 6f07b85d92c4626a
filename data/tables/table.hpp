#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/files/classes.hpp"
#include "data/tables/scan.hpp"

namespace lockstep::data::tables {

/// All that is known of a data set's files once they have been scanned.
struct Table {
  std::string name;
  std::vector<TableFile> files;
  TableEncoding encoding;
  Tally tally;
};

/// Finds each file's layout and columns, and indexes the rows. Without `options.like`, it learns
/// the encoding from them. All ranks call it together, and all throw the same InputError.
Table study(const FileSet& files, std::vector<Bytes> bytes, const OpenOptions& options,
            std::int64_t chunk_bytes);

/// Of a table whose label is a class. Throws InputError for one that training did not have.
Classes find_classes(const Table& table, const OpenOptions& options);

/// Lines for the user on how the table was read.
std::vector<std::string> describe(const Table& table, const OpenOptions& options);

}  // namespace lockstep::data::tables
