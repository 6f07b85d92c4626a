// A device computes on memory of its own, which host code never reads. Work is ordered by streams
// and events. A CPU's streams happen to finish each call before it returns.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include <lockstep/core/buffer.hpp>
#include <lockstep/device/kernel.hpp>

namespace lockstep {

namespace kernels {
/// Names a kernel and its settings. It is defined in kernel_specs.hpp.
struct Spec;
}  // namespace kernels

/// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  /// Whether the stream has reached the point last recorded, if any. It never blocks.
  virtual bool done() = 0;
};

class Stream;

/// A stream's work, captured so that one call launches it again, as a CUDA graph is.
class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;
  virtual void replay(Stream& stream) = 0;
};

/// A queue of work that runs in order.
class Stream {
 public:
  virtual ~Stream() = default;
  /// Enqueues a kernel. The stream fills in `launch.stream`.
  virtual void run(Kernel& kernel, Launch launch) = 0;
  /// Either side may be host memory, which must then stay as it is until the copy has run.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void zero(void* data, std::size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  /// Later work on this stream starts only after `event`.
  virtual void wait(Event& event) = 0;
  /// Blocks the host until all work so far has run.
  virtual void synchronize() = 0;

  /// Calls `enqueue`, and keeps its work instead of running it: that on this stream, and on those
  /// that wait for its events, which it must wait for in turn. `enqueue` may not allocate, prepare
  /// or block. Only the streams of an asynchronous device can do this.
  virtual std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) = 0;
  /// The device library's own handle, if it has one.
  virtual void* native() const { return nullptr; }
};

/// The peak rates of a device, as in a roofline model.
struct PeakRates {
  /// The rate of f32 arithmetic, with a multiply-add counted as two operations.
  double gflops = 0;
  /// The bandwidth of main memory, with reads and writes both counted.
  double gb_per_second = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual DeviceKind kind() const = 0;
  virtual Precision precision() const = 0;
  /// Whether its streams run behind the host, on memory that the host cannot read.
  virtual bool asynchronous() const = 0;
  /// A text, such as a GPU's UUID, that ranks of one host have in common exactly if they share the
  /// device.
  virtual std::string identity() const = 0;
  /// Names the device in the start-up line, such as "cpu (avx2)".
  virtual std::string description() const = 0;
  /// The versions of the driver and the libraries that it computes with, if it has any.
  virtual std::string software() const { return {}; }
  /// Measures the peak rates, in a fraction of a second. A device that cannot do so returns zeros.
  virtual PeakRates measure_peak_rates() { return {}; }

  /// How much more memory the device could give now, to all the ranks that share it.
  virtual std::size_t available_bytes() const = 0;
  /// Zeroed device memory.
  virtual Buffer allocate(std::size_t bytes) = 0;
  /// Zeroed host memory that streams copy from and to fastest.
  virtual Buffer allocate_staging(std::size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  /// Whether the device has this kernel. All have the primitives. In place of a fused kernel that
  /// one lacks, a model records its composition. The CPU can also prepare those that it does not
  /// offer, since other devices are checked against it.
  virtual bool offers(const kernels::Spec& /*spec*/) const { return true; }
  /// Makes a kernel for these operand types. It chooses the algorithm and allocates here, so that a
  /// run does neither.
  virtual std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) = 0;
};

}  // namespace lockstep
