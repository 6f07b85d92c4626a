// Small records that live in device memory, so that a step never needs the host.
#pragma once

#include <cstdint>

#include <lockstep/device/kernel.hpp>

namespace lockstep {

/// A sum and how many targets it is over. Ranks add up both, and divide once. As an operand: f64
/// [2].
struct Tally {
  double sum = 0;
  double count = 0;
};

/// What the host tells the device before a step.
struct StepSettings {
  std::uint64_t seed = 0;
  std::int64_t epoch = 0;
  double lr = 0;
};

/// What all ranks conclude from the reduced gradient. It persists from step to step.
struct UpdateDecision {
  /// Of the mean gradient, before clipping.
  double gradient_norm = 0;
  /// Turns the summed gradient into the clipped mean.
  double gradient_scale = 0;
  /// How many steps have been committed, this one included.
  std::int64_t commits = 0;
  /// If not, no kernel may change a variable or the optimizer's state.
  bool commit = false;
};

/// The operand type of one of these records.
template <class Record>
TensorType record_type() {
  return {DType::u8, {static_cast<std::int64_t>(sizeof(Record))}};
}

}  // namespace lockstep
