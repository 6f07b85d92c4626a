#pragma once

#include <cstdint>

#include <lockstep/data/loader.hpp>
#include <lockstep/train/trainer.hpp>

#include "train/fit/bad_examples.hpp"
#include "train/fit/state.hpp"

namespace lockstep {

/// Feeds a run's steps to the trainer, from where a state stands, and brings their results back to
/// it. What it is given must outlive it.
class Steps {
 public:
  Steps(Trainer& trainer, const data::Dataset& dataset, const data::Sampler& sampler,
        const optim::Schedule& schedule, BadExamples& bad_examples, FitState& state);

  /// Starts the next one. Two may be under way.
  void start(std::uint16_t flags);
  /// The oldest under way.
  const FitStep& oldest() const { return under_way_ == 2 ? earlier_ : latest_; }
  /// Waits for it, and moves the state on. False if it was void, for a bad example.
  bool finish();

 private:
  Trainer& trainer_;
  const data::Sampler& sampler_;
  const optim::Schedule& schedule_;
  BadExamples& bad_examples_;
  FitState& state_;
  data::Loader loader_;
  FitStep earlier_;
  FitStep latest_;
  /// After the latest.
  data::Position position_;
  int under_way_ = 0;
};

}  // namespace lockstep
