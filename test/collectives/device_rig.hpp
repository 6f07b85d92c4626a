// What the tests of every kind of DeviceCollectives have in common.
#pragma once

#include <functional>
#include <memory>

#include "collectives/device_collectives.hpp"
#include "device/delayed_device.hpp"

namespace lockstep::test {

/// A route of DeviceCollectives, and what it runs on.
struct RouteUnderTest {
  std::function<std::unique_ptr<DeviceCollectives>(Communicator&, Device&)> make;
  CommunicatorOptions options;
  DeviceKind device = DeviceKind::cpu;
  bool readable = false;
};

/// One rank of a test.
struct DeviceRank {
  DeviceRank(Communicator& communicator, const RouteUnderTest& kind);
  DeviceRank(const DeviceRank&) = delete;
  DeviceRank& operator=(const DeviceRank&) = delete;
  /// Ends as a trainer does.
  ~DeviceRank();

  /// Waits for the stream, under the deadline.
  void finish();

  Communicator& world;
  DelayedOptions options;
  std::unique_ptr<Device> device;
  std::unique_ptr<DeviceCollectives> route;
  Buffer arena;
  std::unique_ptr<Stream> stream;
};

/// Runs steps of started, urgent, scattered and compressed sums of many lengths and both types, and
/// replays them if they can be recorded. Throws if a sum or a gather is wrong, if the ranks' bits
/// differ, or if a later step asks the device for anything new.
void exercise_route(Communicator& world, const RouteUnderTest& kind);
/// The same on ranks that are threads.
void exercise_route(int ranks, const RouteUnderTest& kind);

/// Three ranks in step 5 sum ten numbers, but the culprit, in step 4, never does. It throws.
void stall_route(int culprit, const RouteUnderTest& kind);

}  // namespace lockstep::test
