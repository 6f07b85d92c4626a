#pragma once

#include <cstdint>
#include <functional>

#include <lockstep/train/results.hpp>

namespace lockstep {

/// A step that `fit` has taken. It is the same on all ranks.
struct StepEvent {
  /// Both count from 1, across resumes.
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  double lr = 0;
  StepResult result;
  /// The evaluation that followed it, or null.
  const Evaluation* validation = nullptr;
};

/// What a callback is called after.
enum class After : std::uint8_t { step, epoch, evaluation };

/// A function of your own in the course of `fit`. All ranks call it together, between two steps, so
/// it may use the communicator and the trainer, but not to train.
struct Callback {
  After after = After::step;
  /// Only after every so many steps or epochs. `FitOptions::eval_every` spaces evaluations.
  std::int64_t every = 1;
  std::function<void(const StepEvent&)> call;
  /// If it is true on any rank, that step is the run's last. It is asked after every `call`, and
  /// once more about the step that a run resumes from.
  std::function<bool(const StepEvent&)> finish_if;
};

}  // namespace lockstep
