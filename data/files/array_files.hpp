// IDX, .npy and .npz files. All ranks make each call together.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "data/files/file_set.hpp"
#include "data/files/names.hpp"

namespace lockstep::data {

/// IDX or .npy files of inputs, with those of `options.labels`.
Dataset open_arrays(const FileSet& files, const OpenOptions& options);

/// One of the sets in .npz files. Null if that is the test set, and no file has one.
Dataset open_npz(const FileSet& files, Role role, const OpenOptions& options);

}  // namespace lockstep::data
