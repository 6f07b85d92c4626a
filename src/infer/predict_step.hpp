#pragma once

#include <cstddef>
#include <span>

#include <lockstep/data/batch.hpp>

#include "step/gpu_check.hpp"
#include "step/replica.hpp"

namespace lockstep {

/// Computes a model's outputs on one replica, with no other rank. Both predictors use it.
class PredictStep {
 public:
  /// The replica and the program must outlive it. `gpu_check` is for the same two.
  PredictStep(Replica& replica, const Program& prediction, const GpuCheck& gpu_check)
      : replica_(replica),
        program_(prediction),
        executor_(prediction, replica.addresses_of(prediction), replica.workspace()),
        gpu_check_(gpu_check) {}
  ~PredictStep() { drain(replica_.stream()); }
  PredictStep(const PredictStep&) = delete;
  PredictStep& operator=(const PredictStep&) = delete;

  /// Writes a row for each example to each of `outputs`, which are host memory and in the program's
  /// order. It allocates only for a batch size that it has not met.
  void run(const data::Batch& batch, std::span<std::byte* const> outputs);

 private:
  Replica& replica_;
  const Program& program_;
  Executor executor_;
  GpuCheck gpu_check_;
};

}  // namespace lockstep
