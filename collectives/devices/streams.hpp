// What every route needs to work with a device's streams: its two kernels, and waits that end.
#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <utility>

#include "collectives/engine.hpp"
#include "device/device.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::collectives {

/// The kernels that collectives run on a device, each prepared when its type and length first
/// occur.
class SegmentKernels {
 public:
  /// A kernel's operands begin at multiples of this many bytes, so segments must too.
  static constexpr std::int32_t alignment = 64;
  /// The alignment in elements.
  static std::int32_t grain(DType dtype) {
    return alignment / static_cast<std::int32_t>(size_of(dtype));
  }

  explicit SegmentKernels(Device& device) : device_(device) {}

  /// Enqueues `into += from`.
  void add(Elements into, const void* from, Stream& stream) {
    std::unique_ptr<Kernel>& kernel = adds_[{into.dtype, into.count}];
    if (!kernel) kernel = device_.prepare(kernels::Add{}, {{type(into), type(into)}, {type(into)}});
    const std::array<const void*, 2> inputs{into.data, from};
    stream.run(*kernel, {.inputs = inputs, .outputs = {&into.data, 1}});
  }

  /// Enqueues a conversion between f32 and bf16.
  void cast(Elements to, Elements from, Stream& stream) {
    auto& [kernel, scratch] = casts_[{to.dtype, to.count}];
    if (!kernel) {
      const kernels::Map copy{{{kernels::Opcode::load}}, {0}};
      kernel = device_.prepare(copy, {{type(from)}, {type(to)}});
      if (kernel->scratch_bytes() > 0) scratch = device_.allocate(kernel->scratch_bytes());
    }
    const void* const input = from.data;
    stream.run(*kernel, {{&input, 1}, {&to.data, 1}, scratch.data()});
  }

 private:
  static TensorType type(Elements elements) { return {elements.dtype, {elements.count}}; }

  Device& device_;
  std::map<std::pair<DType, std::int64_t>, std::unique_ptr<Kernel>> adds_;
  std::map<std::pair<DType, std::int64_t>, std::pair<std::unique_ptr<Kernel>, Buffer>> casts_;
};

/// One wait that involves a device. It paces the loop, tells the watchdog whether the delay is this
/// rank's own, and ends the job once there has been no progress for as long as the timeout.
class DeviceWait {
 public:
  explicit DeviceWait(Engine& engine) : engine_(engine) {}
  DeviceWait(const DeviceWait&) = delete;
  DeviceWait& operator=(const DeviceWait&) = delete;
  ~DeviceWait() { post(false); }

  /// Starts the wait anew, after progress.
  void reset() { backoff_.reset(); }
  /// Pauses after a poll in which this rank waited for its own device.
  void pause_for_device() { pause(false, "for its device"); }
  /// Pauses after a poll in which it waited for other ranks. `where` is a `Call` or a text.
  void pause_for_ranks(const auto& where) { pause(true, where); }

 private:
  void pause(bool for_ranks, const auto& where) {
    post(for_ranks);
    engine_.job().throw_if_failed();
    if (engine_.overdue(backoff_)) engine_.job().abort(timed_out(where, engine_.timeout()));
  }

  void post(bool waiting) {
    if (waiting != waiting_) engine_.post_waiting(waiting);
    waiting_ = waiting;
  }

  Engine& engine_;
  Backoff backoff_;
  bool waiting_ = false;
};

/// Waits for a stream of a rank that is ending. A failed device runs nothing more, which is as
/// good.
inline void synchronize_or_give_up(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace lockstep::collectives
