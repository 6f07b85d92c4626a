#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <lockstep/data/loader.hpp>
#include <lockstep/train/trainer.hpp>

#include "train/fit/bad_examples.hpp"
#include "train/fit/read_failures.hpp"
#include "train/fit/state.hpp"

namespace lockstep {

/// Feeds a run's steps to the trainer, from where a state stands, and brings their results back to
/// it. What it is given must outlive it.
class Steps {
 public:
  Steps(Trainer& trainer, const data::Dataset& dataset, data::Sampler sampler,
        const optim::Schedule& schedule, BadExamples& bad_examples, const ReadFailures& failures,
        FitState& state);

  /// Starts the next one, or the next round of local SGD. Two steps may be under way.
  void start(std::uint16_t flags);
  /// The oldest under way.
  const FitStep& oldest() const { return under_way_ == 2 ? earlier_ : latest_; }
  /// Waits for it, and moves the state on. False if it was void, for a bad example or data that
  /// cannot be read.
  bool finish();

  /// How the batches are divided now.
  const data::Sampler& sampler() const { return sampler_; }
  /// With no step under way: divides the later batches by other weights. Throws InputError, and
  /// changes nothing, if the largest share would not fit.
  void divide(const std::vector<std::int64_t>& weights);
  /// How many examples this rank has been given so far.
  std::int64_t own_examples() const { return own_examples_; }

 private:
  void open_loader();
  void start_one(std::uint16_t flags);

  Trainer& trainer_;
  data::Dataset dataset_;
  data::Sampler sampler_;
  const optim::Schedule& schedule_;
  BadExamples& bad_examples_;
  const ReadFailures& failures_;
  FitState& state_;
  std::unique_ptr<data::Loader> loader_;
  FitStep earlier_;
  FitStep latest_;
  /// After the latest.
  data::Position position_;
  int under_way_ = 0;
  std::int64_t own_examples_ = 0;
};

}  // namespace lockstep
