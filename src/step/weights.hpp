// Gives a replica its first weights. All ranks call these together: rank 0 does the work,
// and broadcasts the result.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "runtime/context.hpp"
#include "step/parameters.hpp"

namespace lockstep {

/// Runs every variable's initializer.
void initialize_weights(Context& context, ParameterArena& arena, std::uint64_t seed);

/// Reads every variable from what `io::read_weights` takes. Throws InputError for one that is
/// missing or has another shape, and for a tensor that would be lost. Given `head_seed`, the head
/// starts anew for the classes that the file lacks, and must then not be frozen. `classes` is as in
/// `TrainerOptions::init_classes`.
void load_weights(Context& context, ParameterArena& arena, const std::filesystem::path& path,
                  std::optional<std::uint64_t> head_seed,
                  std::span<const std::int64_t> classes = {});

/// The same from rank 0's tensors, which messages call `name`.
void load_weights(Context& context, ParameterArena& arena, const std::string& name,
                  TensorMap tensors);

/// The same for a replica that is in no job.
void set_weights(ParameterArena& arena, const std::string& name, TensorMap tensors);

}  // namespace lockstep
