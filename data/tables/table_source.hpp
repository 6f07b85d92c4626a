#pragma once

#include <cstdint>
#include <string>

#include <lockstep/data/datasets.hpp>

#include "data/files/file_set.hpp"

namespace lockstep::data {

/// The rows of CSV or TSV files, which must be UTF-8 where `files` has them. All ranks call it
/// together.
Dataset open_table(const FileSet& files, const OpenOptions& options);

/// The same from the bytes of one file, which messages call "table.csv". The ranks index it in
/// chunks of `chunk_bytes`, or with 0 of the usual size.
Dataset open_table_text(std::string text, const OpenOptions& options, std::int64_t chunk_bytes = 0);

}  // namespace lockstep::data
