#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/files/file_set.hpp"
#include "data/tables/csv.hpp"

namespace lockstep::data {

/// Opens CSV or TSV files, which must be in UTF-8 by now. All ranks call it together.
Dataset open_table(const FileSet& files, const OpenOptions& options);

/// The same from the files' bytes, which the ranks scan in chunks of `chunk_bytes`, unless it is 0.
Dataset open_table(const FileSet& files, std::vector<tables::Bytes> bytes,
                   const OpenOptions& options, std::int64_t chunk_bytes);

}  // namespace lockstep::data
