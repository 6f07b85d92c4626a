#pragma once

#include <filesystem>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep::io {

/// Reads every tensor of a safetensors file. Throws InputError if it is missing or damaged.
LOCKSTEP_API TensorMap read_safetensors(const std::filesystem::path& path);

/// Writes a safetensors file, whole or not at all. Equal tensors give equal bytes.
LOCKSTEP_API void write_safetensors(const std::filesystem::path& path, const TensorMap& tensors);

}  // namespace lockstep::io
