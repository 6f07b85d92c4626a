#include "cpu/ceilings.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

template <class Body>
double best_seconds(int tries, const Body& body) {
  using Clock = std::chrono::steady_clock;
  double best = std::numeric_limits<double>::infinity();
  for (; tries > 0; --tries) {
    const Clock::time_point begin = Clock::now();
    body();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - begin).count());
  }
  return best;
}

/// Nothing but multiply-adds, in enough independent chains to fill the pipelines.
double peak_gflops(Threads threads) {
  constexpr int chains = 12;
  constexpr int rounds = 500'000;
  const double seconds = best_seconds(16, [&] {
    threads.split(threads.count(), 1, [](Range /*share*/, int /*thread*/) {
      // The compiler may neither know the operands nor drop the results.
      volatile float opaque = 0.5F;
      const Floats half = splat(opaque);
      std::array<Floats, chains> sums{};
      for (Floats& sum : sums) sum += opaque;
      for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
        for (Floats& sum : sums) sum = sum * half + half;
      }
      for (const Floats& sum : sums) opaque = sum[0] * sum[lanes - 1];
    });
  });
  return 2e-9 * lanes * chains * rounds * threads.count() / seconds;
}

/// Reads and writes each element of an array that is larger than a rank's share of any cache.
double memory_gb_per_second(Threads threads) {
  const Buffer buffer = Buffer::host(std::size_t{128} << 20);
  auto* const values = buffer.as<float>();
  const auto vectors = static_cast<std::int64_t>(buffer.bytes() / sizeof(Floats));
  const double seconds = best_seconds(4, [&] {
    threads.split(vectors, 1, [&](Range share, int /*thread*/) {
      for (float* at = values + share.begin * lanes; at < values + share.end * lanes; at += lanes) {
        store(at, load(at) + 1);
      }
    });
  });
  return 2e-9 * static_cast<double>(buffer.bytes()) / seconds;
}

}  // namespace

Ceilings measure_ceilings(Threads threads) {
  return {peak_gflops(threads), memory_gb_per_second(threads)};
}

}  // namespace lockstep::cpu
