#pragma once

#include <lockstep/data/datasets.hpp>

#include "data/files/file_set.hpp"

namespace lockstep::data {

/// The rows of CSV or TSV files. All ranks call it together.
Dataset open_table(const FileSet& files, const OpenOptions& options);

}  // namespace lockstep::data
