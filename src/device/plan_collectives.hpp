#pragma once

#include <cstddef>
#include <cstdint>

#include "device/device.hpp"

namespace lockstep {

/// The collectives that a running plan asks for. The calls come in an order that depends on the
/// model alone, also on a rank that has no example.
class PlanCollectives {
 public:
  virtual ~PlanCollectives() = default;
  /// Says that the first `count` gradients (or statistics) are final once the work on `stream` so
  /// far has run, so that their all-reduce can start.
  virtual void gradients_ready(std::size_t count, Stream& stream) = 0;
  /// All-reduces `count` elements in device memory, in place and in the stream's order.
  virtual void all_reduce(double* values, std::int64_t count, Stream& stream) = 0;
  /// The plan calls this between kernels, so that transfers advance without a thread of their own.
  virtual void poll() = 0;
};

/// For a plan that has no gradients and no synchronized batch norm.
class NoCollectives final : public PlanCollectives {
  void gradients_ready(std::size_t /*count*/, Stream& /*stream*/) override {}
  void all_reduce(double* /*values*/, std::int64_t /*count*/, Stream& /*stream*/) override {}
  void poll() override {}
};

}  // namespace lockstep
