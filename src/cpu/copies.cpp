// Kernels that rearrange elements: layout changes, casts, transposes, concatenation, slices and
// embeddings.
#include <algorithm>
#include <vector>

#include "cpu/gemm/matrix.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu {
namespace {

/// The product of the dimensions from `first` up to, but without, `last`. Both count from the end.
std::int64_t elements_between(const Shape& shape, int first, int last = 0) {
  return shape.slice(shape.rank() + first, shape.rank() + last).elements();
}

/// A kernel that transposes each of `count` matrices [rows, columns].
std::unique_ptr<Kernel> transpose_each(std::int64_t count, std::int64_t rows, std::int64_t columns,
                                       Threads threads) {
  return make_kernel([=](const Launch& launch) {
    const std::int64_t size = rows * columns;
    for_items(threads, count, size, [&](std::int64_t matrix) {
      transpose_matrix(launch.input(0) + matrix * size, launch.output(0) + matrix * size, rows,
                       columns);
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Relayout& /*spec*/, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const std::int64_t channels = x.shape[1];
  const std::int64_t pixels = x.shape[2] * x.shape[3];
  return x.layout == Layout::plain ? transpose_each(x.shape[0], channels, pixels, threads)
                                   : transpose_each(x.shape[0], pixels, channels, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::Cast& /*spec*/, const Operands& operands,
                                Threads /*threads*/) {
  return make_kernel(
      [x = operands.inputs[0], to = operands.outputs[0].dtype](const Launch& launch) {
        convert(launch.inputs[0], x.dtype, launch.outputs[0], to, x.shape.elements());
      });
}

std::unique_ptr<Kernel> prepare(const kernels::Transpose& spec, const Operands& operands,
                                Threads threads) {
  // x is [outer, first, middle, second, inner].
  const Shape& shape = operands.inputs[0].shape;
  const std::int64_t outer = elements_between(shape, -shape.rank(), spec.first);
  const std::int64_t first = shape[spec.first];
  const std::int64_t middle = elements_between(shape, spec.first + 1, spec.second);
  const std::int64_t second = shape[spec.second];
  const std::int64_t inner = elements_between(shape, spec.second + 1);
  if (middle == 1 && inner == 1) return transpose_each(outer, first, second, threads);

  const std::int64_t row_size = middle * first * inner;
  return make_kernel([=](const Launch& launch) {
    for_items(threads, outer * second, row_size, [&](std::int64_t row) {
      const float* x = launch.input(0) + row / second * second * row_size + row % second * inner;
      float* y = launch.output(0) + row * row_size;
      for (std::int64_t m = 0; m < middle; ++m) {
        for (std::int64_t f = 0; f < first; ++f, y += inner)
          std::copy_n(x + (f * middle + m) * second * inner, inner, y);
      }
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Concat& spec, const Operands& operands,
                                Threads threads) {
  const Rows whole(operands.outputs[0].shape, spec.axis);
  std::vector<std::int64_t> widths;
  widths.reserve(operands.inputs.size());
  for (const TensorType& part : operands.inputs)
    widths.push_back(elements_between(part.shape, spec.axis));
  return make_kernel([=](const Launch& launch) {
    for_items(threads, whole.count, whole.width, [&](std::int64_t row) {
      float* y = launch.output(0) + row * whole.width;
      for (std::size_t part = 0; part < widths.size(); ++part)
        y = std::copy_n(launch.input(part) + row * widths[part], widths[part], y);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Slice& spec, const Operands& operands,
                                Threads threads) {
  const Rows whole(operands.inputs[0].shape, spec.axis);
  const std::int64_t width = elements_between(operands.outputs[0].shape, spec.axis);
  const std::int64_t before =
      spec.begin * elements_between(operands.inputs[0].shape, spec.axis + 1);
  return make_kernel([=](const Launch& launch) {
    for_items(threads, whole.count, width, [&](std::int64_t row) {
      std::copy_n(launch.input(0) + row * whole.width + before, width,
                  launch.output(0) + row * width);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::SliceBackward& spec, const Operands& operands,
                                Threads threads) {
  const Rows whole(operands.outputs[0].shape, spec.axis);
  const std::int64_t width = elements_between(operands.inputs[0].shape, spec.axis);
  const std::int64_t before =
      spec.begin * elements_between(operands.outputs[0].shape, spec.axis + 1);
  return make_kernel([=](const Launch& launch) {
    for_items(threads, whole.count, whole.width, [&](std::int64_t row) {
      float* dx = std::fill_n(launch.output(0) + row * whole.width, before, 0.0F);
      dx = std::copy_n(launch.input(0) + row * width, width, dx);
      std::fill_n(dx, whole.width - before - width, 0.0F);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Embedding& /*spec*/, const Operands& operands,
                                Threads threads) {
  const Rows rows(operands.outputs[0].shape);
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.input<std::int32_t>(0);
    for_items(threads, rows.count, rows.width, [&](std::int64_t row) {
      std::copy_n(launch.input(1) + ids[row] * rows.width, rows.width,
                  launch.output(0) + row * rows.width);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::EmbeddingBackward& /*spec*/,
                                const Operands& operands, Threads threads) {
  const std::int64_t rows = operands.inputs[0].shape.elements();
  const Rows table(operands.outputs[0].shape);
  return make_kernel([=](const Launch& launch) {
    const auto* ids = launch.input<std::int32_t>(0);
    float* dtable = launch.output(0);
    // A thread owns some entries, and looks through all rows for them.
    threads.split(table.count, grain_for(table.width), [&](Range entries, int) {
      std::fill(dtable + entries.begin * table.width, dtable + entries.end * table.width, 0.0F);
      for (std::int64_t row = 0; row < rows; ++row) {
        if (ids[row] < entries.begin || ids[row] >= entries.end) continue;
        const float* dy = launch.input(1) + row * table.width;
        float* sum = dtable + ids[row] * table.width;
        for_vectors({0, table.width}, [=](auto at) { at.store(sum, at.load(sum) + at.load(dy)); });
      }
    });
  });
}

}  // namespace lockstep::cpu
