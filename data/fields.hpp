// Sources that the readers put around arrays: standardized values, several inputs, and the input as
// its own target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/data/datasets.hpp>

namespace lockstep::data {

/// What `measure` reads of a source.
struct Measured {
  std::size_t field = 0;
  /// The field is cut into this many equal parts.
  std::int64_t channels = 1;
  /// These examples are left out.
  HeldOut held_out;
  /// A larger source is sampled.
  std::int64_t most_bytes = 256 << 20;
};

/// Returns each channel's mean as `offset`, and its standard deviation as `scale`, without NaNs and
/// bad examples. All ranks call it together, and their number does not change the result.
std::vector<Target> measure(const Source& source, const Measured& what, const Peers& peers);

/// Whether arrays are standardized for this model. A table's columns have statistics of their own.
bool is_standardized(const Encoding* trained);

/// Standardizes a source of one input, and its targets, as the trained model's were, or else if the
/// options ask for it. All ranks call it together.
Dataset standardize(Dataset dataset, const OpenOptions& options);

/// Joins sources of one input each, of which the first may have labels, into one with these inputs.
Dataset join_inputs(std::vector<Dataset> inputs, const std::vector<std::string>& names);

/// Returns a source with labels whose examples count as copies if their inputs are equal. Windows
/// over the same states then do so whatever their lead is.
Dataset known_by_inputs(Dataset dataset);

/// Makes the first input the label, in place of any other. With `unit`, it must be from 0 to 1.
Dataset inputs_as_targets(Dataset dataset, bool unit);

}  // namespace lockstep::data
