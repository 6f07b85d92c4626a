#pragma once

#include <cstdint>

#include <lockstep/data/loader.hpp>
#include <lockstep/train/results.hpp>

#include "runtime/context.hpp"
#include "step/gpu_check.hpp"
#include "step/replica.hpp"
#include "step/step_totals.hpp"

namespace lockstep {

/// Computes a model's losses and metrics over a data set. All ranks make each call together.
class EvalStep {
 public:
  /// What it is given must outlive it. With `exact`, the result does not depend on the rank count.
  EvalStep(Context& context, Replica& replica, const Program& evaluation, std::uint64_t seed,
           bool exact);
  ~EvalStep() { drain(replica_.stream()); }
  EvalStep(const EvalStep&) = delete;
  EvalStep& operator=(const EvalStep&) = delete;

  /// A loader for this rank's share of one pass in order. It checks that the data fits the model.
  data::Loader read_once(const data::Dataset& dataset, std::int64_t batch_size) const;
  Evaluation evaluate(const data::Dataset& dataset, std::int64_t batch_size);

 private:
  FixedAddresses addresses() const;

  Context& context_;
  Replica& replica_;
  const Program& program_;
  std::uint64_t seed_;
  bool exact_;
  /// The epoch stays 0, so that every evaluation draws the same random numbers.
  Staged<StepSettings> settings_;
  StepTotals totals_;
  Executor executor_;
  GpuCheck gpu_check_;
};

}  // namespace lockstep
