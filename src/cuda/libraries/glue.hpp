// The hand-written kernels that run before, between and after calls of cuBLASLt and cuDNN. Most
// copy between operands and the forms in which the libraries take them. Types are f32 or bf16.
#pragma once

#include "cuda/libraries/shapes.hpp"

namespace lockstep::cuda {

/// What is applied to the result of a GEMM or a convolution, in this order.
struct Epilogue {
  /// Added to each row.
  const float* bias = nullptr;
  /// Laid out as the result is, and perhaps at its address.
  const void* residual = nullptr;
  /// Unlike the libraries' own, it keeps a NaN.
  bool relu = false;

  bool does_nothing() const { return bias == nullptr && residual == nullptr && !relu; }
};

/// Copies a dense matrix into another, or itself, and never from bf16 to f32. What `to` has beyond
/// `from` becomes zero.
void copy_matrix(const Launch& launch, const Matrix& from, const void* source, const Matrix& to,
                 void* target, const Epilogue& epilogue = {});

/// Casts, transposes and pads an image or filters in one pass, and never from bf16 to f32. `to` has
/// a row for each pixel or tap. Its columns beyond the channels of `from` become zero.
void to_channels_last(const Launch& launch, const TensorType& from, const void* source,
                      const Matrix& to, void* target);

/// From the convolution's own filters to f32 in PyTorch's order, with `channels` inputs a filter.
void unpack_filters(const Launch& launch, const Convolution& convolution, std::int64_t channels,
                    const void* filters, float* weights);

/// From [batch, tokens, parts, heads, width] to [parts, stack, padded tokens, padded width].
void split_heads(const Launch& launch, const AttentionShape& shape, int parts, const void* joined,
                 void* split);

/// The inverse of the function above.
void join_heads(const Launch& launch, const AttentionShape& shape, int parts, const void* split,
                void* joined);

// The softmax between attention's GEMMs, for one chunk of heads. Scores are f32 and not yet scaled.
// A row's results reach to the end of its block, with zeros for what it may not see.

struct SoftmaxOperands {
  const float* scores = nullptr;
  void* probabilities = nullptr;
  float* log_sum_exp = nullptr;
};

struct SoftmaxBackwardOperands {
  const float* scores = nullptr;
  const float* dprobabilities = nullptr;
  const float* log_sum_exp = nullptr;
  /// Attention's own operands, for all heads.
  const void* y = nullptr;
  const void* dy = nullptr;
  void* probabilities = nullptr;
  void* dscores = nullptr;
};

/// `first` is the chunk's first head. `log_sum_exp` is that of all heads.
void softmax(const Launch& launch, const AttentionShape& shape, std::int64_t first,
             const SoftmaxOperands& operands);

void softmax_backward(const Launch& launch, const AttentionShape& shape, std::int64_t first,
                      const SoftmaxBackwardOperands& operands);

}  // namespace lockstep::cuda
