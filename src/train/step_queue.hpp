#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include <lockstep/data/loader.hpp>

#include "step/train_step.hpp"
#include "train/input_errors.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {

/// What the loop knows of a finished step, or of a round of steps.
struct FinishedStep : StepInfo {
  StepResult result;
  /// This rank's share of its examples.
  std::int64_t own_examples = 0;
  /// The requests of all ranks, since the last time that no step was in flight.
  std::uint16_t requests = 0;
  /// Set if the data had too many bad examples, or could not be read.
  MaybeStop input_error;
};

/// Tracks the steps that have started and not finished. It gives each step its batch, number and
/// learning rate, and hands the results back in order. All ranks make each call together.
class StepQueue {
 public:
  /// It goes on from where `state` stands. The step, the schedule and `errors` must outlive it.
  StepQueue(TrainStep& step, const data::Dataset& dataset, const data::Sampler& sampler,
            const optim::Schedule& schedule, double peak_lr, InputErrors& errors,
            const RunState& state);

  /// Starts the next step or round. It carries this rank's `requests` to all ranks.
  void start(std::uint16_t requests);
  /// Waits for the oldest. A step that was vetoed changed nothing, and comes with an input error.
  FinishedStep finish();

  /// Whether no step is in flight, so that the replica holds the outcome of the last one finished.
  bool drained() const { return started_ == finished_; }
  /// Whether a further step may start: there is room for it, and no request is waiting for the
  /// queue to drain.
  bool may_run_ahead() const { return started_ - finished_ < in_flight_.size() && requests_ == 0; }
  /// How long the last requests have kept steps from starting, under a staleness. Without one, the
  /// device is at work meanwhile, so it is zero.
  std::chrono::duration<double> drain_time() const { return drain_time_; }
  const StepInfo& newest() const { return in_flight_.at((started_ - 1) % in_flight_.size()).info; }
  /// The input's position after the last step that was finished without a veto.
  const data::Position& position() const { return finished_position_; }
  /// The input's position after the latest step that was started.
  const data::Position& started_position() const { return started_position_; }

  const data::Sampler& sampler() const { return sampler_; }
  /// Divides the later batches among the ranks by another sampler. The queue must be drained.
  void set_sampler(const data::Sampler& sampler);
  const data::Source& source() const { return *dataset_; }

 private:
  struct InFlight {
    StepInfo info;
    std::int64_t own_examples = 0;
    BadExamples::Messages bad_examples;
  };

  void start_one(std::uint16_t requests, InFlight& entry);

  TrainStep& step_;
  Context& context_;
  data::Dataset dataset_;
  const optim::Schedule& schedule_;
  double peak_lr_;
  InputErrors& errors_;
  std::int64_t total_steps_;

  data::Sampler sampler_;
  std::unique_ptr<data::Loader> loader_;
  /// The latest step that was started, and the input's position after it.
  StepInfo latest_;
  data::Position started_position_;
  data::Position finished_position_;

  std::vector<InFlight> in_flight_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  std::uint16_t requests_ = 0;
  std::chrono::steady_clock::time_point requested_at_;
  std::chrono::duration<double> drain_time_{};
};

}  // namespace lockstep
