#include "cuda/libraries/shapes.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include <lockstep/core/range.hpp>

namespace lockstep::cuda {
namespace {

/// The fast kernels of the tensor cores load rows 16 bytes at a time.
std::int64_t elements_per_load(DType dtype) {
  return 16 / static_cast<std::int64_t>(size_of(dtype));
}

Matrix stored(DType dtype, std::int64_t rows, std::int64_t columns, bool transposed) {
  return transposed ? Matrix{dtype, columns, rows} : Matrix{dtype, rows, columns};
}

}  // namespace

std::uint32_t alignment(const Matrix& matrix) {
  const auto stride = static_cast<std::size_t>(std::gcd(matrix.row_stride, matrix.stack_stride));
  return static_cast<std::uint32_t>(std::gcd(stride * size_of(matrix.dtype), std::size_t{64}));
}

Matmul as_computed(const Matmul& given, Precision precision) {
  const bool has_bf16 =
      given.a.dtype == DType::bf16 || given.b.dtype == DType::bf16 || given.y.dtype == DType::bf16;
  const DType dtype = has_bf16 ? DType::bf16 : DType::f32;
  std::int64_t m = given.y.rows;
  std::int64_t n = given.y.columns;
  std::int64_t k = given.depth();

  // A copy pays only if each element then takes part in many multiplications.
  if (precision != Precision::fp32 && given.stack == 1 && std::min({m, n, k}) >= 128) {
    const auto pad = [&](std::int64_t& row_length) {
      if (row_length % elements_per_load(dtype) != 0) row_length = round_up(row_length, 64);
    };
    pad(given.transpose_a ? m : k);
    pad(given.transpose_b ? k : n);
    pad(n);
  }
  Matmul computed = given;
  computed.a = stored(dtype, m, k, given.transpose_a);
  computed.b = stored(dtype, k, n, given.transpose_b);
  computed.y = {given.y.dtype, m, n};
  return computed;
}

ColumnMajor column_major(const Matrix& matrix) {
  return {matrix.dtype, matrix.columns, matrix.rows, matrix.row_stride, matrix.stack_stride};
}

std::int64_t spatial_size(const Sizes& sizes) {
  return std::accumulate(sizes.begin() + 2, sizes.end(), std::int64_t{1}, std::multiplies());
}

Sizes channels_last(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  strides[0] = sizes[1];
  for (std::size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    strides[axis] = strides[0];
    strides[0] *= sizes[axis];
  }
  return strides;
}

bool is_channels_last(const TensorType& type) {
  const Shape& shape = type.shape;
  return type.layout == Layout::image || shape[1] == 1 || shape.elements() == shape[0] * shape[1];
}

Convolution as_computed(const TensorType& x, const TensorType& y, const kernels::ConvWindow& window,
                        std::int64_t groups, Precision precision) {
  Convolution computed{.dtype = y.dtype,
                       .x = Sizes(x.shape.begin(), x.shape.end()),
                       .y = Sizes(y.shape.begin(), y.shape.end()),
                       .window = window.axes};
  if (window.axes.size() == 1) {
    computed.x.insert(computed.x.begin() + 2, 1);
    computed.y.insert(computed.y.begin() + 2, 1);
    computed.window.emplace(computed.window.begin());
  }
  std::int64_t& channels = computed.x[1];
  if (precision != Precision::fp32 && groups == 1)
    channels = round_up(channels, elements_per_load(y.dtype));
  computed.w = {y.shape[1], channels / groups};
  for (const kernels::ConvAxis& axis : computed.window) computed.w.push_back(axis.size);
  return computed;
}

Matrix pixels(DType dtype, const Sizes& sizes) {
  return {dtype, sizes[0] * spatial_size(sizes), sizes[1]};
}

AttentionShape::AttentionShape(const TensorType& qkv, std::int64_t head_count, bool is_causal,
                               const AttentionLimits& limits)
    : dtype(qkv.dtype),
      causal(is_causal),
      heads(head_count),
      stack(qkv.shape[0] * heads),
      tokens(qkv.shape[1]),
      padded_tokens(round_up(tokens, 8)),
      width(qkv.shape[2] / 3 / heads),
      padded_width(round_up(width, 8)),
      block(causal ? limits.block : padded_tokens) {
  // A kernel may lay its stack along one of a grid's short axes, which end at 65,535.
  const std::int64_t most =
      std::clamp<std::int64_t>(limits.scores / (padded_tokens * padded_tokens), 1, 65535);
  chunk = ceil_div(stack, ceil_div(stack, most));
}

std::vector<std::int64_t> chunk_starts(const AttentionShape& shape) {
  std::vector<std::int64_t> starts;
  for (std::int64_t start = 0; start < shape.stack; start += shape.chunk)
    starts.push_back(std::min(start, shape.stack - shape.chunk));
  return starts;
}

std::vector<GemmPart> visible_parts(const AttentionShape& shape, AttentionGemm kind) {
  const std::int64_t tokens = shape.padded_tokens;
  const std::int64_t width = shape.padded_width;
  const auto of_head = [&](std::int64_t rows) {
    return Matrix{shape.dtype, rows, width, width, tokens * width};
  };
  const auto of_scores = [&](DType dtype, std::int64_t queries, std::int64_t keys) {
    return Matrix{dtype, queries, keys, tokens, tokens * tokens};
  };

  std::vector<GemmPart> parts;
  for (std::int64_t begin = 0; begin < tokens; begin += shape.block) {
    const std::int64_t end = std::min(begin + shape.block, tokens);
    const std::int64_t size = end - begin;
    GemmPart& part = parts.emplace_back();
    switch (kind) {
      case AttentionGemm::scores:
        part = {.matmul = {.a = of_head(size),
                           .b = of_head(end),
                           .y = of_scores(DType::f32, size, end),
                           .transpose_b = true},
                .a_offset = begin * width,
                .y_offset = begin * tokens};
        break;
      case AttentionGemm::over_keys:
        part = {.matmul = {of_scores(shape.dtype, size, end), of_head(end), of_head(size)},
                .a_offset = begin * tokens,
                .y_offset = begin * width};
        break;
      case AttentionGemm::over_queries:
        part = {.matmul = {.a = of_scores(shape.dtype, tokens - begin, size),
                           .b = of_head(tokens - begin),
                           .y = of_head(size),
                           .transpose_a = true},
                .a_offset = begin * tokens + begin,
                .b_offset = begin * width,
                .y_offset = begin * width};
        break;
    }
    part.matmul.stack = shape.chunk;
  }
  return parts;
}

}  // namespace lockstep::cuda
