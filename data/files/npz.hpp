// Reads .npz files, which are zip archives of .npy files. The caller adds the file's name to any
// InputError.
#pragma once

#include <memory>

#include "data/files/array_keys.hpp"
#include "data/files/large_arrays.hpp"

namespace lockstep::data {

/// The result borrows `large` and `heartbeat`, but the arrays that it opens do not.
std::unique_ptr<ArrayFile> open_npz(OpenFile file, LargeArrays& large, const Heartbeat& heartbeat);

}  // namespace lockstep::data
