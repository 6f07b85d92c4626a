// Where the variables' first values come from. All ranks call these together: rank 0 does the work,
// and broadcasts the result.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include <lockstep/train/strategy.hpp>

#include "train/variables.hpp"

namespace lockstep {

/// Runs every variable's initializer.
void initialize_weights(const Strategy& strategy, Variables& variables, std::uint64_t seed);

/// Reads every variable from a safetensors file, and names the tensors that it does not use. Throws
/// InputError for one that is missing or has another shape. Given `head_seed`, a head that the file
/// has for another class count, or not at all, starts anew.
void load_weights(const Strategy& strategy, Variables& variables, const std::filesystem::path& path,
                  std::optional<std::uint64_t> head_seed);

/// The same on this rank alone, from tensors that messages call `name`.
void set_weights(Variables& variables, const std::string& name, TensorMap tensors);

}  // namespace lockstep
