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
  /// Whether sums are made in fixed point, where their order does not matter.
  bool exact = false;
  /// Whether a rank steps by its own gradient, and leaves the meeting to `LocalRounds`.
  bool alone = false;
  /// What the user should know about the choice.
  std::vector<std::string> notices;
};

BatchNorm batch_norm_of(const TrainerOptions& options);

/// Throws InputError for options that contradict each other. All ranks call it together.
StepPolicy choose_policy(const Strategy& strategy, const Program& training,
                         const TrainerOptions& options);

}  // namespace lockstep
