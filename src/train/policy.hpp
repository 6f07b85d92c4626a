#pragma once

#include <string>
#include <vector>

#include <lockstep/train/trainer.hpp>

#include "graph/program.hpp"

namespace lockstep {

/// How the ranks work together in a step. It follows from the options, the model and where the
/// ranks are, so it is the same on all ranks and in every run.
struct StepPolicy {
  /// Whether each rank updates only the share of the gradient that a reduce-scatter leaves it.
  bool sharded = false;
  Compression compression = Compression::none;
  /// What the user should know about the choice.
  std::vector<std::string> notices;
};

/// All ranks call it together.
StepPolicy choose_policy(const Strategy& strategy, const Program& training,
                         const TrainerOptions& options);

}  // namespace lockstep
