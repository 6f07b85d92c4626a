// The fused kernels of layers. A device may lack any of them, and the composition then runs.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>

#include <lockstep/core/random.hpp>

namespace lockstep::kernels {

/// x [rows..., in], w, bias? [out], residual? [rows..., out] -> y=residual [rows..., out]
struct Linear {
  /// w is [in, out], not PyTorch's [out, in]. The backward pass for x is Linear with this flipped.
  bool inputs_first = false;
  bool bias = false;
  bool residual = false;
  /// Whether a ReLU is applied last.
  bool relu = false;
  /// For the backward pass, where there is no residual and no ReLU.
  bool accumulates = false;
};

/// a [rows..., m], b [rows..., n] -> y [m, n]: a transposed, times b.
struct SumOuterProducts {
  bool accumulates = false;
};

/// w [rows, ...] -> y [rows or more, ...]: w, with rows of zeros after it. y is f32 or bf16, and a
/// convolution's filters may be in Layout::image, with no more rows. A device that offers this
/// takes y as the w of Linear, Conv and ConvBackwardData, if their activations have its type.
struct PackWeights {};

/// x [batch, ...], ids i64 [batch], StepSettings -> y=x. It is its own backward pass. Element `e`
/// of an example is zeroed if Random(seed, purpose, epoch, id).uniform(e) < probability, and else
/// divided by 1 - probability.
struct Dropout {
  float probability = 0;
  Purpose purpose;
};

/// qkv [batch, tokens, width + 2 * width / group], documents? i32 [batch, tokens],
/// mask? u8 [batch?, keys, queries or 1], ids?, StepSettings?
/// -> y [batch, tokens, width], log_sum_exp [batch, heads, tokens].
/// A row of qkv holds all heads' queries, then the keys, then the values. For each head,
/// y = softmax(q k' / sqrt(width / heads)) v. A query that sees no key has a y and a log_sum_exp of
/// 0.
struct Attention {
  std::int64_t heads = 1;
  /// Whether a token attends to no later one.
  bool causal = false;
  /// How many neighbouring heads of the queries share one head of keys and values.
  std::int64_t group = 1;
  /// Whether a token attends only to those that have its number in `documents`.
  bool documents = false;
  /// With a probability above 0, it drops the weights [heads, queries, keys] as that kernel would.
  Dropout dropout = {};
  /// Whether a query attends only to the keys at which the mask is true.
  bool mask = false;

  /// A device may offer attention without the last four settings only.
  bool is_plain() const { return group == 1 && !documents && dropout.probability == 0 && !mask; }
};

/// dy, qkv, y, log_sum_exp, documents?, mask?, ids?, StepSettings? -> dqkv
struct AttentionBackward : Attention {};

// Normalization. For batch norm, x is an image or [batch, channels]; weight, bias, mean and
// variance are [channels]. `sums` are f64 [1 + 2 * channels], which ranks may all-reduce: how many
// elements each channel has, a first sum for each channel, and then a second for each.

/// x -> sums: of x, and of its squares. A mean 1000 times the standard deviation must not spoil the
/// variance.
struct BatchMoments {};

/// sums, own_sums, running_mean, running_variance -> mean, variance, mean_share, variance_share.
/// The variance is the biased one. The shares are the mean and the unbiased variance, each times
/// the examples in `own_sums`, whose count is `positions` for each example. One element has no
/// variance, so the running statistics stand in for it in the shares. With none, all are 0.
struct BatchStatistics {
  std::int64_t positions = 1;
};

/// x, mean, variance, weight, bias, residual? -> y=x or y=residual
struct BatchNorm {
  float epsilon = 1e-5F;
  bool residual = false;
  /// Whether a ReLU is applied last.
  bool relu = false;
};

/// dy, x, mean, variance, weight, bias -> sums (of dy, and of dy times the normalized x), dweight,
/// dbias. With `relu`, here and below, dy counts only where BatchNorm's result is positive.
struct BatchNormBackwardSums {
  float epsilon = 1e-5F;
  bool relu = false;
};

/// dy, x, mean, variance, weight, bias, y -> g=dy or g=y, sums, dweight, dbias. For a ReLU after a
/// residual, whose mask x does not tell: g is the gradient before the ReLU that gave y, and the
/// rest is BatchNormBackwardSums of g.
struct ReluAndBatchNormSums {
  float epsilon = 1e-5F;
};

/// dy, x, mean, variance, weight, bias, sums? -> dx=dy or dx=x. There are sums if the statistics
/// were the batch's own, and not constants.
struct BatchNormBackward {
  float epsilon = 1e-5F;
  bool relu = false;
  bool batch_statistics = true;
};

/// x [rows..., width], weight [width], bias [width] -> y, statistics [rows..., 2]: each row's mean,
/// and 1 / sqrt(variance + epsilon).
struct LayerNorm {
  float epsilon = 1e-5F;
};

/// dy, x, weight, statistics -> dx=dy, dweight, dbias
struct LayerNormBackward {
  bool accumulates = false;
};

}  // namespace lockstep::kernels
