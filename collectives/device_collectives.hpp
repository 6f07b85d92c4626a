#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "device/device.hpp"

namespace lockstep {

struct ReduceOptions {
  /// Asks for a reduce-scatter: only this rank's `share` of the sum is defined afterwards.
  bool scatter = false;
  Compression compression = Compression::none;
};

/// Collectives on f32 or f64 elements in device memory, in place and in the order of a stream. The
/// first element must be aligned as a kernel's operand is. All ranks make the same calls in the
/// same order, and get the same bits.
class DeviceCollectives {
 public:
  virtual ~DeviceCollectives() = default;
  /// The algorithm and the transport, such as "ring over NCCL".
  virtual std::string description() const = 0;
  /// Whether `start`, `all_reduce` and `join` only enqueue, so that a stream can capture them.
  virtual bool capturable() const = 0;
  /// Use it in place of `stream.capture` for work with collectives. After `abandon`, or once this
  /// object is gone, a replay may throw.
  virtual std::unique_ptr<CapturedGraph> capture(Stream& stream,
                                                 const std::function<void()>& work) {
    return stream.capture(work);
  }
  /// Returns zeroed device memory for the fastest route. All ranks call it with the same size.
  virtual Buffer allocate(std::size_t bytes) = 0;

  /// Starts an all-reduce after the stream's work so far, to overlap with its later work. Nothing
  /// may touch the elements until `join`.
  virtual void start(Elements elements, const ReduceOptions& options, Stream& stream) = 0;
  /// Starts an all-gather of the ranks' `share`s of f32 elements, on the same terms.
  virtual void start_gather(Elements elements, Stream& stream) = 0;
  /// The part of `count` f32 elements that this rank owns in a reduce-scatter or an all-gather.
  virtual Range share(std::int64_t count) const = 0;
  /// All-reduces a few elements that the stream's next kernel needs.
  virtual void all_reduce(Elements elements, Stream& stream) = 0;
  /// Makes the stream's later work wait for all collectives that were started.
  virtual void join(Stream& stream) = 0;
  /// When each collective of the last `join` ended. It is empty where only the device knows.
  virtual std::span<const std::chrono::steady_clock::time_point> endings() const { return {}; }
  /// Advances the started collectives, on a route that the host drives. It never blocks.
  virtual void poll() = 0;

  /// Blocks until an event, which may follow collectives on its stream. If the timeout passes, or
  /// the transport fails, the job ends.
  virtual void wait(Event& event) = 0;
  /// Lets the streams of a failing rank end without the other ranks. No collective may follow.
  virtual void abandon() noexcept = 0;
};

namespace collectives {

/// Where the ranks' devices are, as far as the choice of a transport depends on it.
struct DevicePlacement {
  /// Whether any two ranks of the job use one device.
  bool shared = false;
};

/// Chooses the route that suits the device and the communicator's options, and adds any notices for
/// the user. All ranks call it together. The communicator and the device must outlive the result.
std::unique_ptr<DeviceCollectives> make_device_collectives(Communicator& communicator,
                                                           Device& device,
                                                           const DevicePlacement& placement,
                                                           std::vector<std::string>& notices);

/// Returns collectives that do nothing, for local SGD. They are not capturable, because a rank that
/// steps by itself must not wait for the others to capture a step.
std::unique_ptr<DeviceCollectives> make_local_collectives(Communicator& communicator,
                                                          Device& device);

}  // namespace collectives
}  // namespace lockstep
