// What a Strategy holds beyond its public face.
#pragma once

#include <lockstep/train/strategy.hpp>

namespace lockstep {

class Console;
class Device;
class Timeline;
struct Backend;

const Backend& backend_of(const Strategy& strategy);
Device& device_of(const Strategy& strategy);
Console& console_of(const Strategy& strategy);
Timeline& timeline_of(const Strategy& strategy);

/// A strategy on a device that is already open. All ranks call it together.
Strategy make_strategy(Communicator& communicator, Backend backend, int threads);

}  // namespace lockstep
