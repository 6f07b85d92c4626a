// Makes one source of the arrays in several files, whatever their format.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/array_source.hpp"
#include "data/files/file_set.hpp"

namespace lockstep::data {

/// Gives one input of a file, and its labels. It gives nothing for a file without examples.
using LoadArrays = std::function<std::optional<Arrays>(std::size_t file, const Heartbeat&)>;

/// Returns a source with a Part for each file. It takes `notes` when all files have been loaded.
/// All ranks call it together.
Dataset open_array_files(const FileSet& files, const OpenOptions& options, const LoadArrays& load,
                         const std::vector<std::string>& notes = {});

/// Returns what LoadArrays gives for these arrays.
std::optional<Arrays> paired(Array inputs, std::optional<StoredLabels> labels,
                             const OpenOptions& options, const Heartbeat& heartbeat);

/// Returns the options for one of the inputs, as if it were alone. The first has the labels.
OpenOptions for_input(std::size_t index, OpenOptions options);

/// Transforms change only the first input, so it refuses those that move it against other fields.
Dataset transform_first_input(Dataset dataset, const Transforms& transforms);

}  // namespace lockstep::data
