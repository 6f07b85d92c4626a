// Runs a step from a recording once it has been seen. A step of a new size first runs as it is,
// which compiles and allocates; the second time it is captured; from then on it is replayed.
//
// NCCL requires that all ranks capture together, and replay what they captured together. But a
// rank knows only its own share of a batch, so the hosts agree first. They are a step ahead of
// their devices, which do not wait for this.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include <lockstep/collectives/communicator.hpp>

#include "device/device.hpp"

namespace lockstep {

class Replayer {
 public:
  /// All that a recording depends on.
  struct Key {
    std::int64_t examples = 0;
    std::int64_t workspace = 0;
    const void* input = nullptr;
  };

  explicit Replayer(Communicator& communicator) : communicator_(communicator) {}

  /// Has `enqueue`'s work run on the stream. All ranks call it together.
  void run(const Key& key, Stream& stream, const std::function<void()>& enqueue);
  void forget() { known_.clear(); }

 private:
  struct Known {
    /// Numbers the captures, alike on all ranks. 0 before the first.
    std::int64_t capture = 0;
    std::unique_ptr<CapturedGraph> recording;
  };

  Communicator& communicator_;
  Key last_;
  std::map<std::int64_t, Known> known_;
  std::int64_t captures_ = 0;
};

}  // namespace lockstep
