#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

namespace lockstep::data {

/// An example that a loader left out, and what its source said of it.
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
  /// The bad examples of this share, which have no row.
  std::span<const Skipped> skipped;
};

}  // namespace lockstep::data
