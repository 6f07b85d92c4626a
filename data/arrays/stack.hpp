// Puts several arrays together as the channels of one.
#pragma once

#include <optional>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/arrays/array.hpp"

namespace lockstep::data {

/// Stacks arrays whose first axes count the same examples. Each gives one channel or, if it has an
/// axis more than the grid, several. The result has its channels first. Numbers and vectors are
/// joined into one vector. A single array is returned as it is.
///
/// `field` is the shape that the model states for one example, or a scalar's. Like the options, it
/// tells volumes from images with channels.
Array stack_channels(std::vector<Array> parts, const Shape& field, const OpenOptions& options);

/// Whether `shape` is that of one example, with or without its channels.
bool is_grid_of(const Shape& shape, const Shape& example);

/// Returns an array of `count` rows, which are each the whole of `array`.
Array repeated(const Array& array, std::int64_t count);

}  // namespace lockstep::data
