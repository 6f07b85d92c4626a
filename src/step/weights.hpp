// Gives a replica its first weights. All ranks call these together: rank 0 does the work,
// and broadcasts the result.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/context.hpp"
#include "step/parameters.hpp"

namespace lockstep {

/// Lets some variables start anew, and the head for the classes that the file lacks.
struct FineTuning {
  std::uint64_t seed = 0;
  /// As `TrainerOptions::init_classes` and `init_anew`.
  std::vector<std::int64_t> classes;
  std::vector<std::string> anew;
};

/// Runs every variable's initializer. Like `load_weights`, it leaves out the base weights.
void initialize_weights(Context& context, ParameterArena& arena, std::uint64_t seed);

/// Reads every variable from what `io::read_weights` takes. Throws InputError for one that is
/// missing or has another shape, and for a tensor that would be lost. With `tuning`, a head that
/// starts anew must not be frozen.
void load_weights(Context& context, ParameterArena& arena, const std::filesystem::path& path,
                  const std::optional<FineTuning>& tuning);

/// The same from rank 0's tensors, which messages call `name`.
void load_weights(Context& context, ParameterArena& arena, const std::string& name,
                  TensorMap tensors);

/// The same for a replica that is in no job.
void set_weights(ParameterArena& arena, const std::string& name, TensorMap tensors);

/// Reads the weights under the adapters, if the model has any.
void load_base_weights(Context& context, ParameterArena& arena, const std::filesystem::path& path);

/// Checks and converts tensors as `load_weights` does, and returns them by the slots' names.
TensorMap match_weights(std::span<const ParameterSlot> slots, const std::string& name,
                        TensorMap tensors);

}  // namespace lockstep
