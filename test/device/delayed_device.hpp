// A device that behaves as a GPU does, on the CPU's kernels. Its streams are threads that pause at
// random, so work that lacks an event runs out of order. The addresses that it hands out cannot be
// read, so a stray access by the host is a segmentation fault.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "device/device.hpp"

namespace lockstep::test {

/// What a delayed device has been asked to do.
struct DeviceLog {
  std::atomic<int> captures = 0;
  std::atomic<int> replays = 0;
  /// How often the host has blocked on a whole stream.
  std::atomic<int> synchronizations = 0;
  /// How many buffers, streams, events and kernels it has made.
  std::atomic<int> creations = 0;
};

struct DelayedOptions {
  /// Keys the pauses.
  std::uint64_t seed = 0;
  std::string identity = "delayed";
  std::shared_ptr<DeviceLog> log = std::make_shared<DeviceLog>();
  /// What it claims to be.
  DeviceKind kind = DeviceKind::cpu;
  /// Whether the host may touch its memory after all, as a CUDA-aware MPI does a GPU's.
  bool readable = false;
  /// Whether it refuses a kernel's input that is not aligned to 64 bytes, unless it is a Map's.
  bool checks_alignment = false;
};

/// A stream's `native()` is the Stream itself.
std::unique_ptr<Device> make_delayed_device(const DelayedOptions& options = {});

/// If such a stream is being captured, the graph and its replays keep `object` alive, as a CUDA
/// graph does a user object.
void retain_in_capture(Stream& stream, const std::shared_ptr<void>& object);

}  // namespace lockstep::test
