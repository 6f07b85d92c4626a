// Takes the place of src/cuda/launch.cuh, so that a C++ compiler can compile the kernels.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/half.hpp"
#include "cuda/geometry.hpp"
#include "cuda/runtime.hpp"
#include "emulator.hpp"

#define LOCKSTEP_UNROLL
#define LOCKSTEP_KEEP_ROLLED

// CUDA's headers leave the other keywords empty. A host thread runs one block at a time.
#undef __shared__
#define __shared__ static thread_local
#define threadIdx (::lockstep::emulator::position.thread)
#define blockIdx (::lockstep::emulator::position.block)

inline void __syncthreads() {
  lockstep::emulator::synchronize_block();
}

/// All lanes must take part, whatever the mask.
template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = lockstep::emulator::exchange(bits)[lane];
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % lockstep::cuda::warp_size) ^ distance);
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  const std::uint64_t* votes = lockstep::emulator::exchange(vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < lockstep::cuda::warp_size; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline void atomicMax(unsigned long long* address, unsigned long long value) {
  if (value > *address) *address = value;
}

inline int __ffs(int bits) {
  return __builtin_ffs(bits);
}

namespace lockstep::cuda {

using Bf16 = BFloat16;

inline void round_pair(float first, float second, Bf16* pair) {
  pair[0] = Bf16(first);
  pair[1] = Bf16(second);
}

template <class Body>
void launch_blocks(cudaStream_t stream, unsigned blocks, const Body& body) {
  check(emulator::enqueue(stream, [=] { emulator::run_blocks(blocks, body); }),
        "launching a kernel");
}

}  // namespace lockstep::cuda
