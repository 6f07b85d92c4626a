// The building blocks of the CUDA kernels: a thread, a warp or a block for each item, and sums over
// them.
//
// A body is a `[=] __device__` lambda. nvcc allows none inside a generic lambda, or in a function
// whose return type is deduced, so each kernel is a function template that `with_type` picks.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include <lockstep/core/error.hpp>

#include "cuda/geometry.hpp"
#include "cuda/launch.cuh"
#include "cuda/runtime.hpp"
#include "device/kernel_parts.hpp"

namespace lockstep::cuda {

/// Returns `make(T{})`, with the type of an activation's elements.
template <class Make>
std::unique_ptr<Kernel> with_type(DType dtype, const Make& make) {
  return dtype == DType::bf16 ? make(Bf16{}) : make(float{});
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// The maximum, which ignores a NaN.
struct Larger {
  __device__ float operator()(float a, float b) const { return std::fmax(a, b); }
};

/// A team of one thread, for code that also runs on the teams below.
struct Thread {
  static constexpr int size = 1;

  __device__ static int thread() { return 0; }

  template <class T, class Combine>
  __device__ static T reduce(T value, Combine) {
    return value;
  }
  template <class T>
  __device__ static T value_of(T value, int /*thread*/) {
    return value;
  }
};

/// The threads of a warp, working on one item. All of them must call `reduce`, and get its result.
struct Warp {
  static constexpr int size = warp_size;
  /// The mask of its lanes.
  static constexpr unsigned all = 0xFFFFFFFFU;
  __device__ static int thread() { return static_cast<int>(threadIdx.x) % size; }

  template <class T, class Combine>
  __device__ static T reduce(T value, Combine combine) {
    LOCKSTEP_UNROLL
    for (int distance = size / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(all, value, distance));
    return value;
  }
  /// The `value` that another thread passes. All must call this too.
  template <class T>
  __device__ static T value_of(T value, int other) {
    return __shfl_sync(all, value, other);
  }
  template <class T>
  __device__ static T sum(T value) {
    return reduce(value, Plus{});
  }
  __device__ static float max(float value) { return reduce(value, Larger{}); }
};

/// The same for a block.
struct Block {
  static constexpr int size = block_size;
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int warp() { return thread() / warp_size; }

  template <class T, class Combine>
  __device__ static T reduce(T value, Combine combine) {
    __shared__ T of_warp[warps_per_block];
    value = Warp::reduce(value, combine);
    if (Warp::thread() == 0) of_warp[warp()] = value;
    __syncthreads();
    value = of_warp[0];
    LOCKSTEP_UNROLL
    for (int next = 1; next < warps_per_block; ++next) value = combine(value, of_warp[next]);
    __syncthreads();  // The next call writes here again.
    return value;
  }
  template <class T>
  __device__ static T sum(T value) {
    return reduce(value, Plus{});
  }
  __device__ static float max(float value) { return reduce(value, Larger{}); }
};

/// Gives each item `threads` threads, which all call `body(item)`.
template <int threads, class Body>
struct ForItems {
  __device__ void operator()() const {
    const std::int64_t item =
        std::int64_t{blockIdx.x} * (block_size / threads) + threadIdx.x / threads;
    if (item < count) body(item);
  }

  std::int64_t count;
  Body body;
};

template <int threads, class Body>
void for_items(const Launch& launch, std::int64_t count, const Body& body) {
  const std::int64_t blocks = ceil_div(count, block_size / threads);
  if (blocks > std::numeric_limits<std::int32_t>::max())
    throw Error("a tensor is too large for one launch on a GPU.\nLower the batch size.");
  if (blocks == 0) return;
  launch_blocks(stream_of(launch), static_cast<unsigned>(blocks),
                ForItems<threads, Body>{count, body});
}

/// Enqueues `body(item)` for `count` items, with a thread for each.
template <class Body>
void for_each(const Launch& launch, std::int64_t count, const Body& body) {
  for_items<1>(launch, count, body);
}

/// The same with a Warp for each.
template <class Body>
void for_each_warp(const Launch& launch, std::int64_t count, const Body& body) {
  for_items<Warp::size>(launch, count, body);
}

/// The same with a Block for each.
template <class Body>
void for_each_block(const Launch& launch, std::int64_t count, const Body& body) {
  for_items<Block::size>(launch, count, body);
}

/// Enqueues the zeroing of device memory.
inline void zero(const Launch& launch, void* data, std::size_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, stream_of(launch)), "zeroing memory");
}

}  // namespace lockstep::cuda
