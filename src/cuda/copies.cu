// Kernels that rearrange elements: layout changes, transposes, concatenation, slices and
// embeddings. All but the last copy bits, in the widest words that fit.
#include <vector>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"

namespace lockstep::cuda {
namespace {

/// Calls `use(Word{})`, with the largest word that divides `bytes`.
template <class Use>
auto with_word(std::int64_t bytes, const Use& use) {
  if (bytes % 16 == 0) return use(Lanes<std::uint32_t, 4>{});
  return bytes % 4 == 0 ? use(std::uint32_t{}) : use(std::uint16_t{});
}

/// The bytes from an axis on, which counts from the end.
std::int64_t bytes_from(const TensorType& type, int axis) {
  return Rows(type.shape, axis).width * static_cast<std::int64_t>(size_of(type.dtype));
}

/// Copies a part of each row of one matrix to a place in each row of another. All is in bytes.
struct RowCopy {
  struct Side {
    std::int64_t pitch;
    std::int64_t offset = 0;
  };

  std::int64_t rows;
  std::int64_t width;
  Side from;
  Side to;
};

template <class Word>
void copy_words(const Launch& launch, const void* from, RowCopy copy) {
  constexpr std::int64_t size = sizeof(Word);
  const Word* x = static_cast<const Word*>(from) + copy.from.offset / size;
  Word* y = launch.output<Word>(0) + copy.to.offset / size;
  const std::int64_t width = copy.width / size;
  const std::int64_t x_pitch = copy.from.pitch / size;
  const std::int64_t y_pitch = copy.to.pitch / size;
  for_each(launch, copy.rows * width, [=] __device__(std::int64_t index) {
    const std::int64_t row = index / width;
    y[row * y_pitch + index % width] = x[row * x_pitch + index % width];
  });
}

/// Copies the rows to the kernel's output.
void copy_rows(const Launch& launch, const void* from, RowCopy copy) {
  with_word(copy.width | copy.from.pitch | copy.from.offset | copy.to.pitch | copy.to.offset,
            [&]<class Word>(Word) { copy_words<Word>(launch, from, copy); });
}

/// x is [outer, first, middle, second, inner], and y has first and second swapped.
struct Swap {
  std::int64_t outer;
  std::int64_t first;
  std::int64_t middle;
  std::int64_t second;
  std::int64_t inner_bytes;
};

template <class Word>
std::unique_ptr<Kernel> swap_by_word(Swap swap) {
  const std::int64_t inner = swap.inner_bytes / static_cast<std::int64_t>(sizeof(Word));
  const std::int64_t count = swap.outer * swap.first * swap.middle * swap.second * inner;
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each(launch, count, [=] __device__(std::int64_t index) {
      std::int64_t rest = index;
      const auto take = [&](std::int64_t size) {
        const std::int64_t digit = rest % size;
        rest /= size;
        return digit;
      };
      const std::int64_t i = take(inner);
      const std::int64_t f = take(swap.first);
      const std::int64_t m = take(swap.middle);
      const std::int64_t s = take(swap.second);
      y[index] = x[(((rest * swap.first + f) * swap.middle + m) * swap.second + s) * inner + i];
    });
  });
}

/// Transposes matrices with few rows, such as an image's colours. A thread takes a column.
template <class Word>
std::unique_ptr<Kernel> transpose_by_column(std::int64_t count, std::int64_t rows,
                                            std::int64_t columns) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each(launch, count * columns, [=] __device__(std::int64_t index) {
      const Word* column = x + index / columns * rows * columns + index % columns;
      for (std::int64_t row = 0; row < rows; ++row) y[index * rows + row] = column[row * columns];
    });
  });
}

/// A block transposes a tile in shared memory, so that warps both read and write along rows.
template <class Word>
std::unique_ptr<Kernel> transpose_by_tile(std::int64_t count, std::int64_t rows,
                                          std::int64_t columns) {
  const std::int64_t across = ceil_div(columns, warp_size);
  const std::int64_t tiles = ceil_div(rows, warp_size) * across;
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each_block(launch, count * tiles, [=] __device__(std::int64_t block) {
      // The spare word spreads a column over the banks.
      __shared__ Word tile[warp_size][warp_size + 1];
      const std::int64_t matrix = block / tiles * rows * columns;
      const std::int64_t top = block % tiles / across * warp_size;
      const std::int64_t left = block % across * warp_size;
      const int lane = Warp::thread();
      for (int line = Block::warp(); line < warp_size; line += warps_per_block) {
        if (top + line < rows && left + lane < columns)
          tile[line][lane] = x[matrix + (top + line) * columns + left + lane];
      }
      __syncthreads();
      for (int line = Block::warp(); line < warp_size; line += warps_per_block) {
        if (left + line < columns && top + lane < rows)
          y[matrix + (left + line) * rows + top + lane] = tile[lane][line];
      }
    });
  });
}

std::unique_ptr<Kernel> swap_axes(Swap swap) {
  constexpr std::int64_t few_rows = 8;
  return with_word(swap.inner_bytes, [&]<class Word>(Word) {
    if (swap.middle != 1 || swap.inner_bytes != sizeof(Word)) return swap_by_word<Word>(swap);
    return swap.first <= few_rows ? transpose_by_column<Word>(swap.outer, swap.first, swap.second)
                                  : transpose_by_tile<Word>(swap.outer, swap.first, swap.second);
  });
}

// Adding floats atomically would give other bits in each run. So the embedding's backward pass
// first finds the first and the last row of each id, with atomics on integers, whose result has no
// order. Then the first row's blocks look through the rows up to the last, and add up those of
// their id.

template <class P>
std::unique_ptr<Kernel> embedding(Rows rows) {
  const std::int64_t packs = rows.width / P::size;
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.input<std::int32_t>(0);
    const float* table = launch.input(1);
    void* y = launch.outputs[0];
    for_each(launch, rows.count * packs, [=] __device__(std::int64_t index) {
      const std::int64_t entry = ids[index / packs];
      P::store(y, index, Pack<float, P::size>::load(table, entry * packs + index % packs));
    });
  });
}

/// The first and last rows in which an id occurs, as two numbers that atomicMax raises from 0.
struct Occurrences {
  /// How many rows follow its first.
  unsigned long long after_first;
  unsigned long long last;
};

/// A lane's sum in one column of packs, over its warp's share of the `rows` that have the id.
template <class P>
__device__ typename P::Floats sum_matches(const std::int32_t* ids, std::int32_t id, Range rows,
                                          const void* dy, std::int64_t packs, std::int64_t column) {
  typename P::Floats sums{};
  for (std::int64_t first = rows.begin + Block::warp() * Warp::size; first < rows.end;
       first += Block::size) {
    const std::int64_t row = first + Warp::thread();
    unsigned matches = __ballot_sync(Warp::all, row < rows.end && ids[row] == id);
    for (; matches != 0 && column < packs; matches &= matches - 1) {
      const auto terms = P::load(dy, (first + __ffs(matches) - 1) * packs + column);
      for_lanes<P::size>([&](int lane) { sums[lane] += terms[lane]; });
    }
  }
  return sums;
}

template <class P>
std::unique_ptr<Kernel> embedding_backward(Rows rows, Rows table) {
  const std::int64_t packs = rows.width / P::size;
  const std::int64_t tiles = ceil_div(packs, Warp::size);
  const std::size_t scratch_bytes = table.count * sizeof(Occurrences);
  return make_kernel(scratch_bytes, [=](const Launch& launch) {
    const auto* ids = launch.input<std::int32_t>(0);
    const void* dy = launch.inputs[1];
    float* dtable = launch.output(0);
    auto* found = static_cast<Occurrences*>(launch.scratch);
    zero(launch, found, scratch_bytes);
    zero(launch, dtable, table.count * table.width * sizeof(float));

    for_each(launch, rows.count, [=] __device__(std::int64_t row) {
      atomicMax(&found[ids[row]].after_first,
                static_cast<unsigned long long>(rows.count - 1 - row));
      atomicMax(&found[ids[row]].last, static_cast<unsigned long long>(row));
    });

    for_each_block(launch, rows.count * tiles, [=] __device__(std::int64_t block) {
      __shared__ typename P::Floats of_thread[block_size];
      const std::int64_t row = block / tiles;
      const std::int64_t column = block % tiles * Warp::size + Warp::thread();
      const std::int32_t id = ids[row];
      if (static_cast<std::int64_t>(found[id].after_first) != rows.count - 1 - row) return;

      const Range span{row, static_cast<std::int64_t>(found[id].last) + 1};
      auto sums = sum_matches<P>(ids, id, span, dy, packs, column);
      of_thread[Block::thread()] = sums;
      __syncthreads();
      if (Block::warp() > 0 || column >= packs) return;
      for (int thread = Warp::size + Warp::thread(); thread < Block::size; thread += Warp::size)
        for_lanes<P::size>([&](int lane) { sums[lane] += of_thread[thread][lane]; });
      Pack<float, P::size>::store(dtable, id * packs + column, sums);
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Relayout&, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  Swap swap{x.shape[0], x.shape[1], 1, x.shape[2] * x.shape[3], bytes_from(x, 0)};
  if (x.layout == Layout::image) std::swap(swap.first, swap.second);
  return swap_axes(swap);
}

std::unique_ptr<Kernel> prepare(const kernels::Transpose& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const int rank = x.shape.rank();
  return swap_axes({Rows(x.shape, spec.first).count, x.shape[spec.first],
                    x.shape.slice(rank + spec.first + 1, rank + spec.second).elements(),
                    x.shape[spec.second], bytes_from(x, spec.second + 1)});
}

std::unique_ptr<Kernel> prepare(const kernels::Concat& spec, const Operands& operands) {
  const TensorType& y = operands.outputs[0];
  std::vector<RowCopy> parts;
  RowCopy::Side to{bytes_from(y, spec.axis)};
  for (const TensorType& x : operands.inputs) {
    const std::int64_t width = bytes_from(x, spec.axis);
    parts.push_back({Rows(y.shape, spec.axis).count, width, {width}, to});
    to.offset += width;
  }
  return make_kernel([=](const Launch& launch) {
    for (std::size_t part = 0; part < parts.size(); ++part)
      copy_rows(launch, launch.inputs[part], parts[part]);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Slice& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t width = bytes_from(operands.outputs[0], spec.axis);
  const RowCopy::Side from{bytes_from(x, spec.axis), spec.begin * bytes_from(x, spec.axis + 1)};
  const RowCopy copy{Rows(x.shape, spec.axis).count, width, from, {width}};
  return make_kernel([=](const Launch& launch) { copy_rows(launch, launch.inputs[0], copy); });
}

std::unique_ptr<Kernel> prepare(const kernels::SliceBackward& spec, const Operands& operands) {
  const TensorType& dx = operands.outputs[0];
  const std::int64_t width = bytes_from(operands.inputs[0], spec.axis);
  const RowCopy::Side to{bytes_from(dx, spec.axis), spec.begin * bytes_from(dx, spec.axis + 1)};
  const RowCopy copy{Rows(dx.shape, spec.axis).count, width, {width}, to};
  return make_kernel([=, bytes = dx.bytes()](const Launch& launch) {
    zero(launch, launch.outputs[0], bytes);
    copy_rows(launch, launch.inputs[0], copy);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Embedding&, const Operands& operands) {
  const TensorType& y = operands.outputs[0];
  return with_pack(y.dtype, y.shape[-1], [&]<class P>(P) { return embedding<P>(Rows(y.shape)); });
}

std::unique_ptr<Kernel> prepare(const kernels::EmbeddingBackward&, const Operands& operands) {
  const TensorType& dy = operands.inputs[1];
  return with_pack(dy.dtype, dy.shape[-1], [&]<class P>(P) {
    return embedding_backward<P>(Rows(dy.shape), Rows(operands.outputs[0].shape));
  });
}

}  // namespace lockstep::cuda
