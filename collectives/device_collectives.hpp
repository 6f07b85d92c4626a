#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "device/device.hpp"

namespace lockstep {

struct ReduceOptions {
  /// Whether a rank needs only its `share` of the sum. The rest is then left undefined.
  bool scatter = false;
  Compression compression = Compression::none;
};

/// Sums f32 or f64 elements in device memory over all ranks, in place and in the order of a stream.
/// The first is aligned as a kernel's operand is. All ranks make the same calls in the same order,
/// and get the same bits.
class DeviceCollectives {
 public:
  virtual ~DeviceCollectives() = default;
  /// The algorithm and the transport, such as "ring over NCCL".
  virtual std::string description() const = 0;
  /// Whether `start`, `sum` and `join` only enqueue, so that a stream can capture them.
  virtual bool capturable() const = 0;
  /// Zeroed device memory that sums reach fastest. All ranks call it with the same size.
  virtual Buffer allocate(std::size_t bytes) = 0;

  /// Begins once the stream's work so far is done, and runs beside its later work. The elements are
  /// off limits until `join`.
  virtual void start(Elements elements, const ReduceOptions& options, Stream& stream) = 0;
  /// Begins to copy each rank's `share` of f32 elements to all ranks, on the same terms.
  virtual void start_gather(Elements elements, Stream& stream) = 0;
  /// This rank's, of `count` f32 elements.
  virtual Range share(std::int64_t count) const = 0;
  /// Later work on the stream sees the sum. It is for a few elements that are needed at once.
  virtual void sum(Elements elements, Stream& stream) = 0;
  /// Later work on the stream sees all sums that were started.
  virtual void join(Stream& stream) = 0;
  /// When each sum of the last `join` ended. Empty where only the device knows.
  virtual std::span<const std::chrono::steady_clock::time_point> endings() const { return {}; }
  /// Advances the started sums where that takes the host. It never blocks.
  virtual void poll() = 0;

  /// Blocks until an event that may come after sums. If the timeout passes, or the transport fails,
  /// the job ends.
  virtual void wait(Event& event) = 0;
  /// For a rank that is failing: lets the device's streams end without the other ranks. No sum may
  /// follow.
  virtual void abandon() noexcept = 0;
};

namespace collectives {

/// Where the ranks' devices are, as far as the choice of a transport depends on it.
struct DevicePlacement {
  /// Whether any two ranks of the job use one device.
  bool shared = false;
};

/// The transport that suits the device and the communicator's options, with any notices for the
/// user. All ranks call it together. The communicator and the device must outlive it.
std::unique_ptr<DeviceCollectives> make_device_collectives(Communicator& communicator,
                                                           Device& device,
                                                           const DevicePlacement& placement,
                                                           std::vector<std::string>& notices);

/// For a rank that steps alone among others, and may not wait for them to capture a step: its
/// elements are their own sum.
std::unique_ptr<DeviceCollectives> make_local_collectives(Communicator& communicator,
                                                          Device& device);

}  // namespace collectives
}  // namespace lockstep
