// Neighbouring elements that a thread loads or stores with one instruction, and computes on as
// floats.
#pragma once

#include <cstdint>
#include <numeric>
#include <type_traits>

#include "cuda/threads.cuh"

namespace lockstep::cuda {

/// `n` values of one thread.
template <class T, int n>
struct alignas(std::gcd(sizeof(T) * n, 16)) Lanes {
  __device__ T& operator[](int lane) { return values[lane]; }
  __device__ const T& operator[](int lane) const { return values[lane]; }

  T values[n];
};

/// Calls `visit(lane)` for `n` lanes.
template <int n, class Visit>
__device__ void for_lanes(Visit visit) {
  LOCKSTEP_UNROLL
  for (int lane = 0; lane < n; ++lane) visit(lane);
}

/// The lanes `value(lane)`.
template <int n, class Value>
__device__ auto make_lanes(Value value) {
  Lanes<decltype(value(0)), n> lanes;
  for_lanes<n>([&](int lane) { lanes[lane] = value(lane); });
  return lanes;
}

/// Reads and writes `n` elements of type T at a time. An address is aligned to all `n`.
template <class T, int n = 16 / sizeof(T)>
struct Pack {
  using Element = T;
  using Stored = Lanes<T, n>;
  using Floats = Lanes<float, n>;
  static constexpr int size = n;

  __device__ static Floats widen(const Stored stored) {
    return make_lanes<n>([&](int lane) { return static_cast<float>(stored[lane]); });
  }

  __device__ static Stored narrow(const Floats& floats) {
    Stored stored;
    if constexpr (std::is_same_v<T, Bf16> && n > 1) {
      for_lanes<n / 2>(
          [&](int i) { round_pair(floats[2 * i], floats[2 * i + 1], &stored[2 * i]); });
    } else {
      for_lanes<n>([&](int lane) { stored[lane] = static_cast<T>(floats[lane]); });
    }
    return stored;
  }

  /// Pack number `index` of an array.
  __device__ static Floats load(const void* array, std::int64_t index) {
    return widen(static_cast<const Stored*>(array)[index]);
  }
  __device__ static void store(void* array, std::int64_t index, const Floats& floats) {
    static_cast<Stored*>(array)[index] = narrow(floats);
  }
};

/// A pack of which only the lanes within some range may be touched. So a range can begin and end
/// anywhere, and all but two of its packs still take one instruction.
template <class P>
class Clipped {
 public:
  using Floats = typename P::Floats;

  __device__ Clipped(std::int64_t index, Range elements)
      : index_(index),
        whole_(index * P::size >= elements.begin && (index + 1) * P::size <= elements.end),
        elements_(elements) {}

  /// A lane's place in the array.
  __device__ std::int64_t element(int lane) const { return index_ * P::size + lane; }
  __device__ bool has(int lane) const {
    return whole_ || (element(lane) >= elements_.begin && element(lane) < elements_.end);
  }

  /// The other lanes get `fill`.
  __device__ Floats load(const void* array, float fill = 0) const {
    if (whole_) return P::load(array, index_);
    return make_lanes<P::size>(
        [&](int lane) { return has(lane) ? One::load(array, element(lane))[0] : fill; });
  }

  __device__ void store(void* array, const Floats& floats) const {
    if (whole_) return P::store(array, index_, floats);
    for_lanes<P::size>([&](int lane) {
      if (has(lane)) One::store(array, element(lane), {{floats[lane]}});
    });
  }

 private:
  using One = Pack<typename P::Element, 1>;

  std::int64_t index_;
  bool whole_;
  Range elements_;
};

/// Calls `visit(Clipped<P>)` for this thread's share of `elements`, which its Team goes through.
template <class Team, class P, class Visit>
__device__ void for_packs(Range elements, Visit visit) {
  const Range packs = packs_of(elements, P::size);
  for (std::int64_t index = packs.begin + Team::thread(); index < packs.end; index += Team::size)
    visit(Clipped<P>(index, elements));
}

/// Returns `use(Word{})`, with the largest word that divides `bytes`, for kernels that copy bits.
template <class Use>
auto with_word(std::int64_t bytes, const Use& use) {
  if (bytes % 16 == 0) return use(Lanes<std::uint32_t, 4>{});
  if (bytes % 4 == 0) return use(std::uint32_t{});
  return bytes % 2 == 0 ? use(std::uint16_t{}) : use(std::uint8_t{});
}

/// Returns `make(Pack)`, of 16 bytes if `count` elements are a whole number of those, else of one
/// element.
template <class Make>
std::unique_ptr<Kernel> with_pack(DType dtype, std::int64_t count, const Make& make) {
  return with_type(dtype, [&]<class T>(T) {
    return count % Pack<T>::size == 0 ? make(Pack<T>{}) : make(Pack<T, 1>{});
  });
}

}  // namespace lockstep::cuda
