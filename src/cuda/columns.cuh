// Loops and reductions down the columns of matrices, in which each column is a pack wide. See
// Tiling.
#pragma once

#include "cuda/packs.cuh"

namespace lockstep::cuda {

/// Calls `use(row, Lanes<Stored, count>)` with what each row of the strip has in the arrays. It
/// loads several rows before it uses any, which the compiler may not do by itself if `use` stores.
template <class P, int count, class Use>
__device__ void sweep_stored(Strip strip, Lanes<const void*, count> arrays, Use use) {
  constexpr int depth = 4;
  const auto fetch = [&](std::int64_t row) {
    return make_lanes<count>([&](int array) {
      return static_cast<const typename P::Stored*>(arrays[array])[strip.index_of(row)];
    });
  };
  std::int64_t row = strip.rows.begin;
  for (; row + (depth - 1) * strip.step < strip.rows.end; row += depth * strip.step) {
    const auto stored = make_lanes<depth>([&](int next) { return fetch(row + next * strip.step); });
    for_lanes<depth>([&](int next) { use(row + next * strip.step, stored[next]); });
  }
  for (; row < strip.rows.end; row += strip.step) use(row, fetch(row));
}

/// The same, with the packs widened to Floats.
template <class P, int count, class Use>
__device__ void sweep(Strip strip, Lanes<const void*, count> arrays, Use use) {
  sweep_stored<P>(strip, arrays, [&](std::int64_t row, const auto& stored) {
    use(row, make_lanes<count>([&](int array) { return P::widen(stored[array]); }));
  });
}

/// Enqueues `body(Strip)` for each thread of the tiling.
template <class Body>
void for_strips(const Launch& launch, Tiling tiling, Body body) {
  for_each_block(launch, tiling.blocks(), [=] __device__(std::int64_t block) {
    body(tiling.strip(tiling.tile(block), Block::thread()));
  });
}

/// `count` sums for one column of elements. With another `Combine`, of which 0 must be the neutral
/// element, they are other reductions.
template <int count, class T = double, class Combine = Plus>
struct Totals : Lanes<T, count> {
  __device__ void operator+=(const Totals& more) {
    for_lanes<count>([&](int sum) { (*this)[sum] = Combine{}((*this)[sum], more[sum]); });
  }
  /// Takes in those of the Team's other threads, which must all call it.
  template <class Team>
  __device__ void reduce() {
    for_lanes<count>([&](int sum) { (*this)[sum] = Team::reduce((*this)[sum], Combine{}); });
  }
};

/// The scratch memory that `sum_columns` needs.
template <class P, class Total>
std::size_t column_scratch(Tiling tiling) {
  const std::int64_t parts = tiling.matrices * tiling.columns * P::size * tiling.bands;
  return tiling.bands == 1 ? 0 : parts * sizeof(Total);
}

/// Adds up each column of elements in a fixed order, and calls `finish(column, Total)`, with the
/// columns of all matrices numbered through. `terms(Strip)` gives a thread's Total for each lane.
/// A block adds up those of its threads, and then a warp those of a column's bands.
template <class P, class Total, class Terms, class Finish>
void sum_columns(const Launch& launch, Tiling tiling, Terms terms, Finish finish) {
  auto* parts = static_cast<Total*>(launch.scratch);
  for_each_block(launch, tiling.blocks(), [=] __device__(std::int64_t block) {
    __shared__ Total of_thread[P::size][block_size];
    const Tiling::Tile tile = tiling.tile(block);
    const auto own = terms(tiling.strip(tile, Block::thread()));
    for_lanes<P::size>([&](int lane) { of_thread[lane][Block::thread()] = own[lane]; });
    __syncthreads();

    for (int task = Block::thread(); task < tiling.across * P::size; task += Block::size) {
      const int lane = task / tiling.across;
      const int top = task % tiling.across;
      if (tile.first_column + top >= tiling.columns) continue;
      Total totals{};
      for (int thread = top; thread < Block::size; thread += tiling.across)
        totals += of_thread[lane][thread];
      const std::int64_t column =
          (tile.matrix * tiling.columns + tile.first_column + top) * P::size + lane;
      if (tiling.bands == 1) {
        finish(column, totals);
      } else {
        parts[column * tiling.bands + tile.band] = totals;
      }
    }
  });
  if (tiling.bands == 1) return;

  const std::int64_t columns = tiling.matrices * tiling.columns * P::size;
  for_each_warp(launch, columns, [=] __device__(std::int64_t column) {
    Total totals{};
    for (std::int64_t band = Warp::thread(); band < tiling.bands; band += Warp::size)
      totals += parts[column * tiling.bands + band];
    totals.template reduce<Warp>();
    if (Warp::thread() == 0) finish(column, totals);
  });
}

/// What `terms` returns for sums that it took in floats.
template <int n, class... More>
__device__ auto totals_of(const Lanes<float, n>& first, const More&... more) {
  return make_lanes<n>([&](int lane) {
    return Totals<1 + sizeof...(More)>{{{first[lane], more[lane]...}}};
  });
}

}  // namespace lockstep::cuda
