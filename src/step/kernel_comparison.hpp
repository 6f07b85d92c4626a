// Runs a program on a device, and repeats each of its kernels on the CPU.
//
// Comparing only the loss and the gradient would prove little. Rounding flips ReLUs and maxima, and
// a deep network amplifies that, until a tolerance for a sound ResNet in bf16 would let most faults
// through. So the CPU starts each kernel from the inputs that the device had, and errors never add
// up. If every kernel agrees, and none of their results is overwritten, the loss and the gradient
// are right.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/data/batch.hpp>

#include "step/replica.hpp"

namespace lockstep {

struct Mismatch {
  /// An index into Program::nodes.
  std::size_t node = 0;
  /// Such as "differs by 0.12, where rounding explains 0.0001".
  std::string symptom;
};

struct Comparison {
  std::int64_t kernels = 0;
  /// Leaves out those that the CPU lacks, that are too large, or that repeat in a large model.
  std::int64_t compared = 0;
  /// Whether some were also left out because the model overflows, on these examples and weights.
  bool overflowed = false;
  /// The first few, in the order in which they ran.
  std::vector<Mismatch> mismatches;
};

/// `examples` are in host memory, and have passed `check_batch`. No variable changes, and no other
/// rank takes part. `wait` blocks until an event. It is called often, so it can show signs of life.
Comparison compare_with_cpu(const Program& program, Replica& replica, const data::Batch& examples,
                            int cpu_threads, const std::function<void(Event&)>& wait);

}  // namespace lockstep
