// Wraps the CUDA runtime: its return codes, handles, memory, streams and events.
//
// Every call that reaches the driver must be inside a BlockingCall, which gives it a deadline. The
// device makes one around the preparation and the launch of each kernel, and `Owned` makes its own.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include <cuda_runtime_api.h>

#include <lockstep/core/buffer.hpp>

#include "core/blocking_call.hpp"
#include "device/device.hpp"

namespace lockstep::cuda {

/// Throws an Error unless the call succeeded. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, std::string_view doing);

/// Calls `destroy`. A destructor cannot throw, and a broken GPU fails the next call anyway.
template <auto destroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const {
    static_cast<void>(watched<destroy>(handle));
  }
};

/// Owns a vendor's handle, such as `Owned<cudaStream_t, cudaStreamDestroy>`.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

inline cudaStream_t stream_of(const Launch& launch) {
  return static_cast<cudaStream_t>(launch.stream);
}

/// Makes a GPU the calling thread's current one. Any thread may use a device, so all that launches
/// or allocates begins with this.
void make_current(int gpu);

/// A stream that waits for no other, not even the legacy one.
std::unique_ptr<Stream> make_stream(int gpu);
std::unique_ptr<Event> make_event(int gpu);

// The next three functions allocate for the calling thread's current GPU. They block, so none may
// be called during a graph capture.

/// Zeroed device memory.
Buffer allocate(std::size_t bytes);

/// Zeroed host memory that is pinned, so that copies need not wait for the host.
Buffer allocate_pinned(std::size_t bytes);

/// A copy of `content` in device memory.
Buffer upload(std::span<const std::byte> content);

}  // namespace lockstep::cuda
