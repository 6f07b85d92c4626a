// Load balancing: ranks of different speeds take different shares of each batch.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "train/step_queue.hpp"

namespace lockstep {

/// What one rank did in a window of steps.
struct RankLoad {
  double examples = 0;
  /// It leaves out the time in which the rank waited for others.
  double busy_seconds = 0;
  double waited_seconds = 0;
};

/// Decides how the ranks should divide a batch. It knows no clock and no rank of its own: all ranks
/// give it the same measurements, and so get the same answer.
class Balancer {
 public:
  /// For batches of `grains` parts that cannot be cut, at first divided evenly.
  Balancer(int ranks, std::int64_t grains);

  /// Takes each rank's load in a window. Returns true if another division has now been clearly
  /// better for several in a row. It allocates nothing.
  bool observe(std::span<const RankLoad> window);
  /// Makes that division the present one.
  void adopt();

  // These say what those windows show.

  /// Each rank's grains.
  const std::vector<std::int64_t>& proposal() const { return proposal_; }
  /// The rank that the others wait for.
  int straggler() const { return straggler_; }
  /// How many times as long as the fastest rank it takes for an example.
  double slowness() const;
  /// The part of a step's time that the proposal would save.
  double gain() const { return gain_; }

 private:
  /// Works out the proposal, the straggler and the gain.
  void estimate(std::span<const RankLoad> loads);

  std::int64_t grains_;
  std::vector<std::int64_t> shares_;
  std::vector<std::int64_t> proposal_;
  /// Each rank's seconds for an example.
  std::vector<double> costs_;
  /// The sum of the windows in a row that had one straggler.
  std::vector<RankLoad> evidence_;
  int windows_ = 0;
  int windows_needed_ = 3;
  bool adopted_ = false;
  int straggler_ = 0;
  double gain_ = 0;
};

/// Measures the ranks' speeds in a run. If it is on, it divides the batches by them. If not, it
/// names a rank that is consistently slow, once, as soon as that shows. All ranks make each call
/// together.
class LoadBalancer {
 public:
  /// It goes on after step `resumed_at`. What it is given must outlive it.
  LoadBalancer(Trainer& trainer, const TrainStep& step, StepQueue& queue, bool is_on,
               std::int64_t resumed_at);

  /// It reads the step's times from the timeline, and allocates only to change the shares.
  void observe(const FinishedStep& step);
  bool may_rebalance_after(const StepInfo& step) const {
    return is_on_ && step.number >= window_end_;
  }
  bool could_be_turned_on() const { return !is_on_ && is_possible_; }

 private:
  void start_settling(std::int64_t step);
  void rebalance(std::int64_t step);
  void report_straggler(double seconds);
  void describe_straggler();

  Trainer& trainer_;
  Context& context_;
  StepQueue& queue_;
  bool is_on_;
  bool is_possible_;
  Balancer balancer_;
  RankLoad own_;
  std::vector<std::string> rank_names_;
  std::string line_;

  // These are the same on all ranks.
  std::vector<RankLoad> loads_;
  std::int64_t window_begin_ = 0;
  std::int64_t window_end_ = 0;
  bool is_settling_ = false;
  double lost_seconds_ = 0;
  bool has_reported_ = false;
};

}  // namespace lockstep
