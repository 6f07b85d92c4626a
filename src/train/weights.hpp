// Where the variables' first values come from. All ranks call these together: rank 0 does the work,
// and broadcasts the result.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include <lockstep/train/strategy.hpp>

#include "train/variables.hpp"

namespace lockstep {

/// Runs every variable's initializer.
void initialize_weights(const Strategy& strategy, Variables& variables, std::uint64_t seed);

/// Reads every variable from what `io::read_weights` takes. Throws InputError for one that is
/// missing or has another shape, and for a tensor that would be lost. Given `head_seed`, the head
/// starts anew for the classes that the file lacks, and must then not be frozen. `classes` is as
/// `TrainerOptions::init_classes`.
void load_weights(const Strategy& strategy, Variables& variables, const std::filesystem::path& path,
                  std::optional<std::uint64_t> head_seed,
                  std::span<const std::int64_t> classes = {});

/// The same on this rank alone, from tensors that messages call `name`.
void set_weights(Variables& variables, const std::string& name, TensorMap tensors);

}  // namespace lockstep
