#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

namespace lockstep::data {

/// A bad example that a loader left out, and its error message.
struct Skipped {
  std::int64_t id = 0;
  std::string message;
};

/// Borrows one rank's share of a step's examples, which may be none.
struct Batch {
  /// A tensor per field, each with `ids.size()` as its first dimension.
  std::vector<TensorView> fields;
  /// The examples' ids in the data set. With the epoch, they key dropout.
  std::span<const std::int64_t> ids;
  std::int64_t epoch = 0;
  /// The bad examples of this share. They have no row in `fields`.
  std::span<const Skipped> skipped;
};

}  // namespace lockstep::data
