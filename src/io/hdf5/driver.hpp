// A virtual file driver, through which the HDF5 library reads bytes that Lockstep supplies. It
// knows no paths, so the library can open no other file with it.
#pragma once

#include <functional>
#include <optional>

#include "io/hdf5/file.hpp"
#include "io/hdf5/library.hpp"

namespace lockstep::io::hdf5 {

/// Opens the bytes, which must outlive the handle, as a file. The caller holds a Lock.
Handle open_with_driver(const Bytes& bytes);

/// Runs `read`, a library call that copies one piece of raw data as it is, without reading that
/// piece. Returns where the piece lies, or nothing if the call fails or wants none.
///
/// The library's own query for a chunk's address walks the whole index in most versions.
std::optional<Range> intercept_raw_read(const std::function<herr_t()>& read);

}  // namespace lockstep::io::hdf5
