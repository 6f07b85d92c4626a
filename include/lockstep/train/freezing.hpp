#pragma once

#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/model.hpp>

namespace lockstep {

/// For a model that starts from random weights: throws InputError if the patterns of
/// `TrainerOptions::freeze` cover its head. A Trainer checks this itself only for a head that
/// `init` lacks, since `restore` may yet bring a trained one.
LOCKSTEP_API void require_trainable_head(const Model& model,
                                         const std::vector<std::string>& freeze);

}  // namespace lockstep
