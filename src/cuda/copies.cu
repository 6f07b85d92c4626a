// Kernels that rearrange elements: permutations, concatenation and slices. They copy bits, in the
// widest words that fit.
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/kernels.hpp"
#include "cuda/packs.cuh"
#include "device/copies.hpp"
#include "device/strides.hpp"

namespace lockstep::cuda {
namespace {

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
void copy_words(const Launch& launch, const void* from, void* to, RowCopy copy) {
  constexpr std::int64_t size = sizeof(Word);
  const Word* x = static_cast<const Word*>(from) + copy.from.offset / size;
  Word* y = static_cast<Word*>(to) + copy.to.offset / size;
  const std::int64_t width = copy.width / size;
  const std::int64_t x_pitch = copy.from.pitch / size;
  const std::int64_t y_pitch = copy.to.pitch / size;
  for_each(launch, copy.rows * width, [=] __device__(std::int64_t index) {
    const std::int64_t row = index / width;
    y[row * y_pitch + index % width] = x[row * x_pitch + index % width];
  });
}

void copy_rows(const Launch& launch, const void* from, void* to, RowCopy copy) {
  with_word(copy.width | copy.from.pitch | copy.from.offset | copy.to.pitch | copy.to.offset,
            [&]<class Word>(Word) { copy_words<Word>(launch, from, to, copy); });
}

/// The copies that put `parts` one after the other along an axis of `whole`.
std::vector<RowCopy> joining(const std::vector<TensorType>& parts, const TensorType& whole,
                             int axis) {
  std::vector<RowCopy> copies;
  RowCopy::Side to{bytes_from(whole, axis)};
  for (const TensorType& part : parts) {
    const std::int64_t width = bytes_from(part, axis);
    copies.push_back({Rows(whole.shape, axis).count, width, {width}, to});
    to.offset += width;
  }
  return copies;
}

template <class Word>
std::unique_ptr<Kernel> permute_by_word(Strides strides, std::int64_t words) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each(launch, words,
             [=] __device__(std::int64_t index) { y[index] = x[strides.offset_of(index)]; });
  });
}

/// Transposes matrices with few rows, such as an image's colours. A thread takes a column.
template <class Word>
std::unique_ptr<Kernel> transpose_by_column(Transposes of) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each(launch, of.count * of.columns, [=] __device__(std::int64_t index) {
      const std::int64_t matrix = index / of.columns;
      const std::int64_t column = index % of.columns;
      const Word* from = x + of.x_starts.offset_of(matrix) + column;
      Word* to = y + of.y_starts.offset_of(matrix) + column * of.y_pitch;
      for (std::int64_t row = 0; row < of.rows; ++row) to[row] = from[row * of.x_pitch];
    });
  });
}

/// A block transposes a tile in shared memory, so that warps both read and write along rows.
template <class Word>
std::unique_ptr<Kernel> transpose_by_tile(Transposes of) {
  const std::int64_t rows = of.rows;
  const std::int64_t columns = of.columns;
  const std::int64_t across = ceil_div(columns, warp_size);
  const std::int64_t tiles = ceil_div(rows, warp_size) * across;
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<Word>(0);
    auto* y = launch.output<Word>(0);
    for_each_block(launch, of.count * tiles, [=] __device__(std::int64_t block) {
      // The spare word spreads a column over the banks.
      __shared__ Word tile[warp_size][warp_size + 1];
      const Word* from = x + of.x_starts.offset_of(block / tiles);
      Word* to = y + of.y_starts.offset_of(block / tiles);
      const std::int64_t top = block % tiles / across * warp_size;
      const std::int64_t left = block % across * warp_size;
      const int lane = Warp::thread();
      for (int line = Block::warp(); line < warp_size; line += warps_per_block) {
        if (top + line < rows && left + lane < columns)
          tile[line][lane] = from[(top + line) * of.x_pitch + left + lane];
      }
      __syncthreads();
      for (int line = Block::warp(); line < warp_size; line += warps_per_block) {
        if (left + line < columns && top + lane < rows)
          to[(left + line) * of.y_pitch + top + lane] = tile[lane][line];
      }
    });
  });
}

/// The same permutation, for words of `size` elements that stay together.
Strides in_words(const Strides& strides, std::int64_t size) {
  if (size == 1) return strides;
  Strides wide;
  for (int axis = 0; axis < strides.rank - 1; ++axis)
    wide.append({strides.axes[axis].size, strides.axes[axis].stride / size});
  wide.append({strides.innermost().size / size, 1});
  return wide;
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Permute& spec, const Operands& operands) {
  constexpr std::int64_t few_rows = 8;
  const TensorType& x = operands.inputs[0];
  const auto element_bytes = static_cast<std::int64_t>(size_of(x.dtype));
  const Strides of_elements = Strides::of_permutation(spec, x.shape.elements());
  const Strides::Axis last = of_elements.innermost();
  return with_word(element_bytes * (last.stride == 1 ? last.size : 1), [&]<class Word>(Word) {
    const std::int64_t size = static_cast<std::int64_t>(sizeof(Word)) / element_bytes;
    const Strides strides = in_words(of_elements, size);
    const std::optional<Transposes> matrices = Transposes::of(strides);
    if (!matrices) return permute_by_word<Word>(strides, x.shape.elements() / size);
    return matrices->rows <= few_rows ? transpose_by_column<Word>(*matrices)
                                      : transpose_by_tile<Word>(*matrices);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Concat& spec, const Operands& operands) {
  const std::vector<RowCopy> copies = joining(operands.inputs, operands.outputs[0], spec.axis);
  return make_kernel([=](const Launch& launch) {
    for (std::size_t part = 0; part < copies.size(); ++part)
      copy_rows(launch, launch.inputs[part], launch.outputs[0], copies[part]);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Split& spec, const Operands& operands) {
  std::vector<RowCopy> copies = joining(operands.outputs, operands.inputs[0], spec.axis);
  for (RowCopy& copy : copies) std::swap(copy.from, copy.to);
  return make_kernel([=](const Launch& launch) {
    for (std::size_t part = 0; part < copies.size(); ++part)
      copy_rows(launch, launch.inputs[0], launch.outputs[part], copies[part]);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Slice& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t width = bytes_from(operands.outputs[0], spec.axis);
  const RowCopy::Side from{bytes_from(x, spec.axis), spec.begin * bytes_from(x, spec.axis + 1)};
  const RowCopy copy{Rows(x.shape, spec.axis).count, width, from, {width}};
  return make_kernel(
      [=](const Launch& launch) { copy_rows(launch, launch.inputs[0], launch.outputs[0], copy); });
}

std::unique_ptr<Kernel> prepare(const kernels::SliceBackward& spec, const Operands& operands) {
  const TensorType& dx = operands.outputs[0];
  const std::int64_t width = bytes_from(operands.inputs[0], spec.axis);
  const RowCopy::Side to{bytes_from(dx, spec.axis), spec.begin * bytes_from(dx, spec.axis + 1)};
  const RowCopy copy{Rows(dx.shape, spec.axis).count, width, {width}, to};
  return make_kernel([=, bytes = dx.bytes()](const Launch& launch) {
    zero(launch, launch.outputs[0], bytes);
    copy_rows(launch, launch.inputs[0], launch.outputs[0], copy);
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Constant& spec, const Operands&) {
  const auto values = std::make_shared<const Buffer>(upload(spec.values->bytes()));
  const auto bytes = static_cast<std::int64_t>(values->bytes());
  return make_kernel([=](const Launch& launch) {
    copy_rows(launch, values->data(), launch.outputs[0], {1, bytes, {bytes}, {bytes}});
  });
}

}  // namespace lockstep::cuda
