// Kernels that rearrange or pick elements: permutations, concatenation, slices, gathers and
// scatters. All but the last copy bits, whatever their type.
#include "device/copies.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "cpu/gemm/matrix.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/runs.hpp"

namespace lockstep::cpu {
namespace {

/// Returns `make(Element{})`, with an integer type of an element's size.
template <class Make>
std::unique_ptr<Kernel> with_element(DType dtype, const Make& make) {
  if (size_of(dtype) == 1) return make(std::uint8_t{});
  return size_of(dtype) == 2 ? make(std::uint16_t{}) : make(std::uint32_t{});
}

std::vector<std::int64_t> widths_of(const std::vector<TensorType>& parts, int axis) {
  std::vector<std::int64_t> widths;
  widths.reserve(parts.size());
  for (const TensorType& part : parts) widths.push_back(bytes_from(part, axis));
  return widths;
}

template <class T>
std::unique_ptr<Kernel> transpose_each(const Transposes& of, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_items(threads, of.count, of.rows * of.columns, [&](std::int64_t matrix) {
      copy(row_major(launch.input<T>(0) + of.x_starts.offset_of(matrix), of.x_pitch).transposed(),
           row_major(launch.output<T>(0) + of.y_starts.offset_of(matrix), of.y_pitch), of.columns,
           of.rows);
    });
  });
}

template <class Element>
std::unique_ptr<Kernel> gather(Indexing at, Threads threads) {
  constexpr auto missing = static_cast<Element>(~Element{});
  return make_kernel([=](const Launch& launch) {
    for_items(threads, at.outer * at.m, at.inner, [&](std::int64_t row) {
      const Element* x = launch.input<Element>(0) + row / at.m * at.n * at.inner;
      const auto* indices = launch.input<std::int32_t>(1) + at.place_of(row / at.m, row % at.m);
      Element* y = launch.output<Element>(0) + row * at.inner;
      if (at.indices_per_row == at.inner) {
        for (std::int64_t i = 0; i < at.inner; ++i) {
          y[i] = at.has(indices[i]) ? x[indices[i] * at.inner + i] : missing;
        }
      } else if (at.has(*indices)) {
        std::copy_n(x + *indices * at.inner, at.inner, y);
      } else {
        std::fill_n(y, at.inner, missing);
      }
    });
  });
}

/// Computes some rows of one matrix of a ScatterAdd, by looking through all indices for them.
template <class T>
void scatter_add(const Launch& launch, const Indexing& at, std::int64_t matrix, Range rows) {
  float* y = launch.output(0) + matrix * at.n * at.inner;
  std::fill(y + rows.begin * at.inner, y + rows.end * at.inner, 0.0F);
  const std::int64_t width = at.inner / at.indices_per_row;
  for (std::int64_t row = 0; row < at.m; ++row) {
    const auto* indices = launch.input<std::int32_t>(1) + at.place_of(matrix, row);
    for (std::int64_t i = 0; i < at.indices_per_row; ++i) {
      if (!at.has(indices[i]) && rows.begin == 0) std::fill_n(y + i, width, NAN);
      if (indices[i] < rows.begin || indices[i] >= rows.end) continue;
      const T* x = launch.input<T>(0) + (matrix * at.m + row) * at.inner + i;
      float* sum = y + indices[i] * at.inner + i;
      if (width == 1) {
        *sum += static_cast<float>(*x);
      } else {
        for_vectors({0, width}, [=](auto slot) { slot.store(sum, slot.load(sum) + slot.load(x)); });
      }
    }
  }
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Permute& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t elements = x.shape.elements();
  const Strides strides = Strides::of_permutation(spec, elements);
  const std::optional<Transposes> matrices = Transposes::of(strides);
  if (matrices && x.dtype == DType::f32) return transpose_each<float>(*matrices, threads);
  if (matrices && x.dtype == DType::bf16) return transpose_each<BFloat16>(*matrices, threads);
  const std::int64_t stride = strides.innermost().stride;
  return with_element(x.dtype, [&]<class Element>(Element) {
    return make_kernel([=](const Launch& launch) {
      const auto* from = launch.input<Element>(0);
      auto* to = launch.output<Element>(0);
      for_shares(threads, elements, 1, [&](Range share) {
        for_runs(strides, share, [=](std::int64_t index, std::int64_t offset, std::int64_t count) {
          if (stride == 1) {
            std::copy_n(from + offset, count, to + index);
          } else {
            for (std::int64_t at = 0; at < count; ++at) to[index + at] = from[offset + at * stride];
          }
        });
      });
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Concat& spec, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.outputs[0].shape, spec.axis);
  const std::int64_t pitch = bytes_from(operands.outputs[0], spec.axis);
  return make_kernel([=, widths = widths_of(operands.inputs, spec.axis)](const Launch& launch) {
    for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
      std::byte* y = launch.output<std::byte>(0) + row * pitch;
      for (std::size_t part = 0; part < widths.size(); ++part) {
        y = std::copy_n(launch.input<std::byte>(part) + row * widths[part], widths[part], y);
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Split& spec, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.inputs[0].shape, spec.axis);
  const std::int64_t pitch = bytes_from(operands.inputs[0], spec.axis);
  return make_kernel([=, widths = widths_of(operands.outputs, spec.axis)](const Launch& launch) {
    for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
      const std::byte* x = launch.input<std::byte>(0) + row * pitch;
      for (std::size_t part = 0; part < widths.size(); x += widths[part++]) {
        std::copy_n(x, widths[part], launch.output<std::byte>(part) + row * widths[part]);
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Slice& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const Rows rows(operands.outputs[0].shape, spec.axis);
  const std::int64_t pitch = bytes_from(x, spec.axis);
  const std::int64_t width = bytes_from(operands.outputs[0], spec.axis);
  const std::int64_t before = spec.begin * bytes_from(x, spec.axis + 1);
  return make_kernel([=](const Launch& launch) {
    for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
      std::copy_n(launch.input<std::byte>(0) + row * pitch + before, width,
                  launch.output<std::byte>(0) + row * width);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::SliceBackward& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& dx = operands.outputs[0];
  const Rows rows(dx.shape, spec.axis);
  const std::int64_t pitch = bytes_from(dx, spec.axis);
  const std::int64_t width = bytes_from(operands.inputs[0], spec.axis);
  const std::int64_t before = spec.begin * bytes_from(dx, spec.axis + 1);
  return make_kernel([=](const Launch& launch) {
    for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
      std::byte* to = launch.output<std::byte>(0) + row * pitch;
      std::memset(to, 0, pitch);
      std::memcpy(to + before, launch.input<std::byte>(0) + row * width, width);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Constant& spec, const Operands& /*operands*/,
                                Threads /*threads*/) {
  return make_kernel([spec](const Launch& launch) {
    std::ranges::copy(spec.values->bytes(), launch.output<std::byte>(0));
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Gather& /*spec*/, const Operands& operands,
                                Threads threads) {
  const Indexing at(operands.inputs[0], operands.inputs[1]);
  return with_element(operands.inputs[0].dtype,
                      [&]<class Element>(Element) { return gather<Element>(at, threads); });
}

std::unique_ptr<Kernel> prepare(const kernels::ScatterAdd& /*spec*/, const Operands& operands,
                                Threads threads) {
  const Indexing at(operands.outputs[0], operands.inputs[1]);
  const std::int64_t work_per_row = at.inner * ceil_div(at.m, at.n);
  const auto add =
      operands.inputs[0].dtype == DType::bf16 ? scatter_add<BFloat16> : scatter_add<float>;
  return make_kernel([=](const Launch& launch) {
    // A thread owns some rows of the output, so the order of a sum is that of the indices.
    threads.split(at.outer * at.n, grain_for(work_per_row), [&](Range rows, int) {
      for_parts_of_rows(rows, at.n,
                        [&](std::int64_t matrix, Range part) { add(launch, at, matrix, part); });
    });
  });
}

}  // namespace lockstep::cpu
