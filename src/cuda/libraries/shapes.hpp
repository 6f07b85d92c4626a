// How GEMMs, convolutions and attention are laid out for the libraries. Nothing here needs a GPU.
// Sizes and strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <lockstep/device/kernel.hpp>

#include "device/kernel_specs.hpp"

namespace lockstep::cuda {

/// A row-major matrix as it is stored, perhaps one of a stack.
struct Matrix {
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = columns;
  std::int64_t stack_stride = rows * row_stride;

  std::size_t bytes() const { return static_cast<std::size_t>(stack_stride) * size_of(dtype); }
  bool operator==(const Matrix&) const = default;
};

/// The bytes to which every row of every matrix is aligned, if the first is to an operand's 64.
std::uint32_t alignment(const Matrix& matrix);

/// y = a b, for each of a stack, with a factor transposed first if its flag says so.
struct Matmul {
  Matrix a;
  Matrix b;
  Matrix y;
  bool transpose_a = false;
  bool transpose_b = false;
  std::int64_t stack = 1;

  /// How many terms each element of y sums.
  std::int64_t depth() const { return transpose_a ? a.rows : a.columns; }
};

/// The GEMM to compute in place of a dense one: with factors of one type, and padded with zeros
/// where that keeps it on the tensor cores. An operand that differs goes through scratch memory.
Matmul as_computed(const Matmul& given, Precision precision);

/// A matrix in cuBLAS's terms.
struct ColumnMajor {
  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;
  std::int64_t stack_stride = 0;

  bool operator==(const ColumnMajor&) const = default;
};

/// The same memory read by columns, which is the transpose. So cuBLAS computes y' = b' a'.
ColumnMajor column_major(const Matrix& matrix);

/// Sizes in PyTorch's order, of an image or of filters.
using Sizes = std::vector<std::int64_t>;

/// The product of the spatial sizes: the pixels of one image, or the taps of one filter.
std::int64_t spatial_size(const Sizes& sizes);

/// The strides that make the second axis the innermost: NHWC or NDHWC, and likewise for filters.
Sizes channels_last(const Sizes& sizes);

/// Whether its second axis is the innermost, by its layout or because an axis has one element.
bool is_channels_last(const TensorType& type);

/// A convolution as cuDNN computes it. All three tensors have one type, and two or three spatial
/// axes: a signal is an image of one row.
struct Convolution {
  DType dtype = DType::f32;
  Sizes x;
  Sizes w;
  Sizes y;
  std::vector<kernels::ConvAxis> window;
};

/// The convolution of images `x` to `y` in y's type, with channels of zeros added to x and w where
/// the tensor cores need them.
Convolution as_computed(const TensorType& x, const TensorType& y, const kernels::ConvWindow& window,
                        std::int64_t groups, Precision precision);

/// An image as a matrix with a row for each pixel.
Matrix pixels(DType dtype, const Sizes& sizes);

/// How finely attention is cut up.
struct AttentionLimits {
  /// The most scores to hold at once, unless a single head has more.
  std::int64_t scores = std::int64_t{1} << 27;
  /// The tokens in a block of a causal GEMM. A multiple of 32, so that blocks stay aligned.
  std::int64_t block = 256;
};

/// Attention over a stack of heads, those of all examples. Each head has dense matrices of its
/// own, padded with zeros to the tensor cores' alignment.
struct AttentionShape {
  AttentionShape(const TensorType& qkv, std::int64_t head_count, bool is_causal,
                 const AttentionLimits& limits = {});

  DType dtype;
  bool causal;
  std::int64_t heads;
  std::int64_t stack;
  std::int64_t tokens;
  std::int64_t padded_tokens;
  /// The width of one head.
  std::int64_t width;
  std::int64_t padded_width;
  /// A block of queries sees no key past its own last token.
  std::int64_t block;
  /// How many heads of the stack are worked on at once.
  std::int64_t chunk;
};

/// The first head of each chunk. The last may overlap the one before, so that all are of one size.
std::vector<std::int64_t> chunk_starts(const AttentionShape& shape);

/// A part of a GEMM, and where in the whole operands its own begin.
struct GemmPart {
  Matmul matmul;
  std::int64_t a_offset = 0;
  std::int64_t b_offset = 0;
  std::int64_t y_offset = 0;
};

/// The GEMMs of attention. S is [queries, keys], and the others [tokens, width].
enum class AttentionGemm : std::uint8_t {
  /// S = a b', in f32.
  scores,
  /// y = S b
  over_keys,
  /// y = S' b
  over_queries,
};

/// That GEMM for one chunk, a block at a time, without the blocks that the causal mask hides.
std::vector<GemmPart> visible_parts(const AttentionShape& shape, AttentionGemm kind);

}  // namespace lockstep::cuda
