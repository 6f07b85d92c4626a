// Low-rank adaptation (LoRA): a pretrained model stays as it is, and training learns a small
// correction to the weight W of each linear layer, which becomes W + (alpha / rank) B A.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/graph/model.hpp>

namespace lockstep {

/// The adapters of the layer "fc" are "fc.lora_A.weight" and "fc.lora_B.weight", as in PEFT. They
/// are all that is trained, all-reduced and saved.
struct LoraOptions {
  /// With 0, there are no adapters, and all weights are trained.
  std::int64_t rank = 0;
  /// With 0, it is twice the rank.
  double alpha = 0;
  /// Shell patterns for the layers to adapt, or for the ends of their names, such as "q_proj". The
  /// default is all linear layers but the head.
  std::vector<std::string> targets = {};
  /// The pretrained weights, in any form that `TrainerOptions::init` takes. Only rank 0 reads them.
  /// A run stores their checksum, and resumes on no others.
  std::filesystem::path base = {};
};

/// Returns the base weights with the adapters added in, which is a model that needs no adapters.
/// It involves no other rank. Throws InputError, which calls the adapters `name`, unless both fit.
LOCKSTEP_API TensorMap merge_lora(const Model& model, const LoraOptions& options,
                                  TensorMap adapters, const std::string& name = "the adapters");

}  // namespace lockstep
