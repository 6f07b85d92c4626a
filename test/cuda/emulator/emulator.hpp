// A GPU on the host. The kernels' own sources run with a block's threads as fibers, under a fake of
// the CUDA runtime whose streams finish each call before it returns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include <cuda_runtime_api.h>

namespace lockstep::emulator {

/// What the fake runtime reports. A test may change it while no other thread uses a GPU.
struct Machine {
  struct Gpu {
    /// Ten times the compute capability. This one can run any build.
    int architecture = 990;
    std::size_t bytes = std::size_t{16} << 30U;
  };

  /// 0 if there is no driver.
  int driver_version = CUDART_VERSION;
  std::vector<Gpu> gpus = std::vector<Gpu>(4);
  /// Runs first in each call of the runtime, and as "enqueue" for any work on a stream. It may
  /// block.
  std::function<void(std::string_view call)> on_call;
};

Machine& machine();

/// Does `work` now, or on each replay if the stream is being captured. For fakes of libraries too.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/// How many allocations, streams, events and graphs exist.
std::int64_t live_handles();

/// Calls `body` for each thread of each block. Throws if some wait for others that never come.
void run_blocks(unsigned blocks, const std::function<void()>& body);

// For the body.

struct Position {
  struct {
    unsigned x;
  } thread, block;
};
inline constinit thread_local Position position{};

/// Returns once all threads of the block have called it.
void synchronize_block();

/// Returns the `bits` of all lanes of the warp, which stay valid until the caller's next exchange.
const std::uint64_t* exchange(std::uint64_t bits);

}  // namespace lockstep::emulator
