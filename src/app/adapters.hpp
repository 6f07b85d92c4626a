// Reads and writes the config of PEFT's adapters, and compares it with the options of LoRA.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <lockstep/core/error.hpp>
#include <lockstep/core/tensor.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// The two files of a folder of adapters, as PEFT names them.
inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// Returns the folder of PEFT's that --init names, by itself or by its weights, or else nothing.
std::filesystem::path folder_of_adapters(const std::filesystem::path& init);

/// The first returns the text of a folder's config, and the second the --lora, --lora-alpha and
/// --lora-targets in it. Both throw InputError.
std::string read_adapter_config(const std::filesystem::path& folder);
Layer parse_adapter_config(std::string_view text, const std::filesystem::path& folder);

/// Returns the config of a run's adapters.
std::string format_adapter_config(const Resolved& resolved, const TensorMap& adapters);

/// Whether --lora-targets is PEFT's "all-linear", which is the default.
bool names_all_layers(const Layer& options);

/// Throws InputError if the user gave another rank, alpha or targets than the adapters in `source`
/// have.
void require_same_adapters(const Layer& given, const Layer& adapters,
                           const std::filesystem::path& source);

/// Throws `error` again. If it is about a target that names no layer, it then says where that
/// target comes from, and which layers this model has.
[[noreturn]] void rethrow_with_layers(const InputError& error, const Resolved& resolved);

/// Whether transformers takes the network for a GPT-2.
bool is_gpt2(const models::Architecture& architecture);

}  // namespace lockstep::app
