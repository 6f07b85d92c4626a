// What can be told of an exported module without recording it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/models/model_file.hpp>

#include "models/torch/package.hpp"

namespace lockstep::models::pt2 {

/// What a graph shows of the mode in which it was exported.
struct Modes {
  explicit Modes(const FxGraph& graph);

  /// Whether some flag of a dropout or a batch norm says so.
  bool trains = false;
  bool evaluates = false;
  /// A node that draws random numbers and has no such flag.
  const FxNode* random = nullptr;
};

/// The line of Python that exports a module in the mode "train" or "eval".
std::string export_line(std::string_view mode);

// These throw InputErrors that name the file.

const TensorMeta& meta_in(const Package& package, const std::string& tensor);
std::vector<const Placeholder*> inputs_in(const Package& package);
/// Refuses an input whose batch size is fixed, with the line that exports the module in this mode.
Input describe_input(const Package& package, const Placeholder& input, std::string_view mode);
/// The only output, or the one named "logits".
const Output& main_output(const Package& package);
/// Its shape for one example of the sample from which the module was exported.
Shape sample_shape(const Package& package, const Output& output);

/// A hash of the operations, their arguments and the constants.
std::uint64_t fingerprint_of(const Package& package);

/// Whether the main output comes from a convolution, whose channels have stayed first.
bool ends_with_convolution(const Package& package);

}  // namespace lockstep::models::pt2
