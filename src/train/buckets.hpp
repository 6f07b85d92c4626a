#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "train/variables.hpp"

namespace lockstep {

/// A slice of the gradient arena that is reduced as one.
struct Bucket {
  Range elements;
  /// It is ready once this many gradients are.
  std::size_t gradients = 0;
  /// Whether it holds the sums for running statistics, and no gradient.
  bool statistics = false;

  bool operator==(const Bucket&) const = default;
};

/// Cuts the arena between variables, wherever a bucket has reached `elements`.
std::vector<Bucket> cut_buckets(std::span<const Slot> slots, std::int64_t elements);

/// The gradients in buckets of a size that suits the model, and the statistics in a last one.
std::vector<Bucket> cut_buckets(const Variables& variables);

}  // namespace lockstep
