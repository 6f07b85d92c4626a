// The options of language models that follow from a model's folder, its adapters and the data.
#pragma once

#include <filesystem>

#include "app/resolve.hpp"

namespace lockstep::app {

/// The two files of a folder of adapters, as PEFT names them.
inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// Adds what folders imply. That of --model has the weights and the tokenizer. One of adapters, as
/// --init, has their rank and targets. With --lora, the pretrained weights become --base. Throws
/// InputError.
Layer with_folder_options(Layer chosen);

/// Derives the context, the tokenizer and the vocabulary. Throws InputError.
void resolve_language(Resolved& resolved);

/// Returns the longest context that a published model gets without --context. It is no less than
/// the one that a run was trained with.
std::int64_t default_context(const Resolved& resolved);

/// Makes the rows of JSONL as long as a published model's examples need, unless --context is given.
/// All ranks call it together.
void fit_context_to_data(Communicator& communicator, Resolved& resolved);

/// Throws InputError if text would be read as bytes for a model whose tokens are not bytes.
void require_tokenizer(const Resolved& resolved);

/// Whether the model is one that a config.json describes.
inline bool is_published(const models::Architecture& architecture) {
  return architecture.family().empty() && !architecture.hub_config().empty();
}

}  // namespace lockstep::app
