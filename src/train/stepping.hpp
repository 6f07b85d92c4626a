#pragma once

#include <lockstep/train/trainer.hpp>

namespace lockstep {

/// What the trainer's `start_step` and `finish_step` stand for.
class Stepping {
 public:
  Stepping() = default;
  virtual ~Stepping() = default;
  Stepping(const Stepping&) = delete;
  Stepping& operator=(const Stepping&) = delete;

  virtual void start(const data::Batch& batch, double lr, const StepOptions& options) = 0;
  virtual StepResult finish() = 0;
};

}  // namespace lockstep
