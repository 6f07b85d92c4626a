#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep::io {

/// Reads every tensor of a safetensors file. Throws InputError if it is missing or damaged.
LOCKSTEP_API TensorMap read_safetensors(const std::filesystem::path& path);

/// Writes a safetensors file, whole or not at all. Equal tensors give equal bytes.
LOCKSTEP_API void write_safetensors(const std::filesystem::path& path, const TensorMap& tensors);

/// The files that hold a model's weights. `path` is a safetensors file, an index of shards such as
/// model.safetensors.index.json, or a folder with either. Throws InputError.
LOCKSTEP_API std::vector<std::filesystem::path> weight_files(const std::filesystem::path& path);

/// Reads every tensor of those files.
LOCKSTEP_API TensorMap read_weights(const std::filesystem::path& path);

}  // namespace lockstep::io
