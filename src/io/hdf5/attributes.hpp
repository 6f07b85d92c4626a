// Reads what a data set's attributes say about its values and axes. The caller holds a Lock.
#pragma once

#include <string>
#include <vector>

#include "io/hdf5/library.hpp"
#include "io/hdf5/packing.hpp"

namespace lockstep::io::hdf5 {

/// Returns an empty text if the attribute is absent, or is not one text.
std::string text_attribute(hid_t object, const char* name);

/// Returns the names of NetCDF's dimensions, or HDF5's labels. An axis without one has an empty
/// name.
std::vector<std::string> axis_names(hid_t dataset, int rank);

/// `stored` is the type of the data set's elements.
Packing packing_of(hid_t dataset, DType stored);

}  // namespace lockstep::io::hdf5
