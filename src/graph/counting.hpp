// A step with several losses needs the count of each before its first backward pass. It gets them
// by first running the part of the model on which they depend, which is seldom more than the
// labels.
#pragma once

#include <memory>
#include <span>

#include "graph/program.hpp"

namespace lockstep {

/// An operation whose first output is a tally, and whose count needs only some of its inputs.
class Counted {
 public:
  virtual ~Counted() = default;
  /// Records a tally with the same count, from those inputs.
  virtual Value count(std::span<const Value> inputs) const = 0;
};

/// A program whose tallies have the counts of the losses that are recorded so far. Throws
/// InputError if a count depends on other ranks' examples.
std::shared_ptr<const Program> counting_program(const Program& recorded);

}  // namespace lockstep
