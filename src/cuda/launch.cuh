// All that only nvcc understands, but for CUDA's keywords and built-ins. The tests put another
// header in its place, and run the same kernels on the host.
#pragma once

#include <cstdint>

#include <cuda_bf16.h>

#include "cuda/geometry.hpp"
#include "cuda/runtime.hpp"

/// Before a loop over a small array, which stays in registers only if the loop is unrolled.
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_KEEP_ROLLED _Pragma("unroll 1")

namespace lockstep::cuda {

/// Converts from and to float with static_cast, rounding to nearest.
using Bf16 = __nv_bfloat16;

/// Rounds two floats with one instruction.
__device__ inline void round_pair(float first, float second, Bf16* pair) {
  const __nv_bfloat162 both = __floats2bfloat162_rn(first, second);
  pair[0] = both.x;
  pair[1] = both.y;
}

template <class Body>
__global__ void __launch_bounds__(block_size) run_threads(const Body body) {
  body();
}

/// Enqueues `body()` for each thread of `blocks` blocks, of which there are 1 to 2^31 - 1.
template <class Body>
void launch_blocks(cudaStream_t stream, unsigned blocks, const Body& body) {
  run_threads<<<blocks, block_size, 0, stream>>>(body);
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace lockstep::cuda
