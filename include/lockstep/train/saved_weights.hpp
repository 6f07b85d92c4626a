// The weights that a run has saved. They can be read while its job trains, since no lock is taken.
#pragma once

#include <filesystem>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep {

struct SavedWeights {
  /// A running job may have pruned it since.
  std::filesystem::path file;
  TensorMap variables;
};

/// Reads the weights of a run of `fit`, whether it is finished, stopped or running. `checkpoint` is
/// "best", "last" or a step's number. Without one, it is a finished run's model, or else the last.
/// Throws InputError if the run lacks that checkpoint, or if it does not match its checksum.
LOCKSTEP_API SavedWeights read_saved_weights(const std::filesystem::path& run,
                                             std::string_view checkpoint = {});

}  // namespace lockstep
