// Small records that live in device memory, so that a step never needs the host.
#pragma once

#include <cstdint>

#include <lockstep/device/kernel.hpp>

namespace lockstep {

/// A sum and the number of targets that it is over. Ranks all-reduce both, and divide once. As an
/// operand, it is f64 [2].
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

/// Whether and how to apply a step's all-reduced gradient, which is the same on all ranks. It
/// persists from step to step.
struct UpdateDecision {
  /// The norm of the mean gradient, before clipping.
  double gradient_norm = 0;
  /// Turns the summed gradient into the clipped mean.
  double gradient_scale = 0;
  /// How many updates have been applied, this one included.
  std::int64_t commits = 0;
  /// Whether the update is applied. If not, no kernel may change a parameter, a buffer or the
  /// optimizer's state.
  bool commit = false;
};

/// The operand type of one of these records.
template <class Record>
TensorType record_type() {
  return {DType::u8, {static_cast<std::int64_t>(sizeof(Record))}};
}

}  // namespace lockstep
