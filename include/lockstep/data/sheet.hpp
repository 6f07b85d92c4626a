#pragma once

#include <filesystem>
#include <span>

#include <lockstep/core/api.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/data/transforms.hpp>

namespace lockstep::data {

/// Writes a PNG that shows the examples' images row by row, as a model gets them. It undoes the
/// normalization of `applied`, and stretches values that still lie outside 0 to 1. Throws
/// InputError unless the first field is an image.
LOCKSTEP_API void write_sheet(const std::filesystem::path& path, const Source& source,
                              std::span<const ExampleKey> examples, const Transforms& applied = {});

}  // namespace lockstep::data
