#pragma once

#include <lockstep/data/datasets.hpp>

#include "data/files/agreement.hpp"

namespace lockstep::data {

/// Has this rank read a copy in the cache in place of each file that is gzipped, or is a table in
/// another encoding than UTF-8. All ranks call it together.
void unpack_all(Agreement& files, const OpenOptions& options);

}  // namespace lockstep::data
