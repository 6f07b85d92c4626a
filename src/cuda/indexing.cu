// Gathers and scatters. Adding floats atomically would give other bits in each run, so each sum of
// a scatter has one owner, which adds its terms in a fixed order.
#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "device/copies.hpp"

namespace lockstep::cuda {
namespace {

/// A row has `words` words. One that holds several elements needs an index for the whole row.
template <class Word>
std::unique_ptr<Kernel> gather(Indexing at, std::int64_t words) {
  Word missing{};
  std::memset(&missing, 0xFF, sizeof(missing));
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    const auto* indices = launch.input<std::int32_t>(1);
    auto* y = launch.output<Word>(0);
    for_each(launch, at.outer * at.m * words, [=] __device__(std::int64_t word) {
      const std::int64_t column = word % words;
      const std::int64_t matrix = word / words / at.m;
      const std::int32_t index = indices[at.place_of(matrix, word / words % at.m, column)];
      Word found = missing;
      if (at.has(index)) found = x[(matrix * at.n + index) * words + column];
      y[word] = found;
    });
  });
}

/// A thread owns a column of one matrix, and goes down all its terms.
template <class T>
std::unique_ptr<Kernel> scatter_by_column(Indexing at) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<T>(0);
    const auto* indices = launch.input<std::int32_t>(1);
    float* y = launch.output(0);
    zero(launch, y, at.outer * at.n * at.inner * sizeof(float));
    for_each(launch, at.outer * at.inner, [=] __device__(std::int64_t line) {
      const std::int64_t matrix = line / at.inner;
      const std::int64_t column = line % at.inner;
      const T* terms = x + matrix * at.m * at.inner + column;
      float* sums = y + matrix * at.n * at.inner + column;
      for (std::int64_t row = 0; row < at.m; ++row) {
        const std::int32_t index = indices[at.place_of(matrix, row, column)];
        if (at.has(index)) {
          sums[index * at.inner] += static_cast<float>(terms[row * at.inner]);
        } else {
          *sums = NAN;
        }
      }
    });
  });
}

/// Where an index occurs, as numbers that atomicMax raises from 0, whatever the order.
struct Occurrences {
  /// How many rows follow its first.
  unsigned long long after_first;
  unsigned long long last;
  /// An index that is out of range counts as 0, and sets this to 1.
  unsigned long long spoiled;
};

/// A lane's sum in one column of packs, over its warp's share of the `rows` that have the index.
template <class P>
__device__ typename P::Floats sum_matches(const std::int32_t* indices, std::int32_t index,
                                          Range rows, const void* x, std::int64_t packs,
                                          std::int64_t column) {
  typename P::Floats sums{};
  for (std::int64_t first = rows.begin + Block::warp() * Warp::size; first < rows.end;
       first += Block::size) {
    const std::int64_t row = first + Warp::thread();
    unsigned matches = __ballot_sync(Warp::all, row < rows.end && indices[row] == index);
    for (; matches != 0 && column < packs; matches &= matches - 1) {
      const auto terms = P::load(x, (first + __ffs(matches) - 1) * packs + column);
      for_lanes<P::size>([&](int lane) { sums[lane] += terms[lane]; });
    }
  }
  return sums;
}

/// For many rows, as in an embedding's gradient. One pass finds the first and the last row of each
/// index. Then the first row's blocks look through the rows up to the last, and add up its matches.
template <class P>
std::unique_ptr<Kernel> scatter_by_row(Indexing at) {
  const std::int64_t packs = at.inner / P::size;
  const std::int64_t tiles = ceil_div(packs, Warp::size);
  const std::size_t scratch_bytes = at.outer * at.n * sizeof(Occurrences);
  return make_kernel(scratch_bytes, [=](const Launch& launch) {
    const auto* x = launch.input<typename P::Element>(0);
    const auto* indices = launch.input<std::int32_t>(1);
    float* y = launch.output(0);
    auto* found = static_cast<Occurrences*>(launch.scratch);
    zero(launch, found, scratch_bytes);
    zero(launch, y, at.outer * at.n * at.inner * sizeof(float));

    for_each(launch, at.outer * at.m, [=] __device__(std::int64_t item) {
      const std::int64_t matrix = item / at.m;
      const std::int64_t row = item % at.m;
      const std::int32_t index = indices[at.place_of(matrix, row)];
      Occurrences& own = found[matrix * at.n + (at.has(index) ? index : 0)];
      atomicMax(&own.after_first, static_cast<unsigned long long>(at.m - 1 - row));
      atomicMax(&own.last, static_cast<unsigned long long>(row));
      if (!at.has(index)) atomicMax(&own.spoiled, 1ULL);
    });

    for_each_block(launch, at.outer * at.m * tiles, [=] __device__(std::int64_t block) {
      __shared__ typename P::Floats of_thread[block_size];
      const std::int64_t matrix = block / tiles / at.m;
      const std::int64_t row = block / tiles % at.m;
      const std::int64_t column = block % tiles * Warp::size + Warp::thread();
      const std::int32_t* own = indices + at.place_of(matrix, 0);
      const std::int64_t target = matrix * at.n + (at.has(own[row]) ? own[row] : 0);
      if (static_cast<std::int64_t>(found[target].after_first) != at.m - 1 - row) return;

      const Range span{row, static_cast<std::int64_t>(found[target].last) + 1};
      auto sums = sum_matches<P>(own, own[row], span, x + matrix * at.m * at.inner, packs, column);
      of_thread[Block::thread()] = sums;
      __syncthreads();
      if (Block::warp() > 0 || column >= packs) return;
      for (int thread = Warp::size + Warp::thread(); thread < Block::size; thread += Warp::size)
        for_lanes<P::size>([&](int lane) { sums[lane] += of_thread[thread][lane]; });
      if (found[target].spoiled != 0) for_lanes<P::size>([&](int lane) { sums[lane] = NAN; });
      Pack<float, P::size>::store(y, target * packs + column, sums);
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Gather&, const Operands& operands) {
  const Indexing at(operands.inputs[0], operands.inputs[1]);
  const auto element_bytes = static_cast<std::int64_t>(size_of(operands.inputs[0].dtype));
  const std::int64_t row_bytes = at.inner * element_bytes;
  return with_word(at.names_rows() ? row_bytes : element_bytes, [&]<class Word>(Word) {
    return gather<Word>(at, row_bytes / static_cast<std::int64_t>(sizeof(Word)));
  });
}

std::unique_ptr<Kernel> prepare(const kernels::ScatterAdd&, const Operands& operands) {
  const Indexing at(operands.outputs[0], operands.inputs[1]);
  const DType dtype = operands.inputs[0].dtype;
  // With few rows, or many matrices, a thread for each column keeps the GPU as busy.
  if (at.names_rows() && at.m > 32 && at.outer <= 64)
    return with_pack(dtype, at.inner, [&]<class P>(P) { return scatter_by_row<P>(at); });
  return with_type(dtype, [&]<class T>(T) { return scatter_by_column<T>(at); });
}

}  // namespace lockstep::cuda
