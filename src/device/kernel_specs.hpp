// Every kernel that a device must offer. A spec holds the settings; sizes come from the operands.
//
// Each comment gives "inputs -> outputs". Operands are f32 and plain unless it says otherwise, and
// aligned to 64 bytes. `x?` is there only if a setting asks for it. `y=x` means that the planner
// may give both the same address. `rows...` is one or more leading dimensions, taken as one.
// `image` is [batch, channels, height, width] in Layout::image. An element-wise kernel takes any
// layout, the same for all its operands. A NaN in an input always reaches the output.
//
// In Precision::bf16, the operands that have the batch dimension and would be f32 are bf16 instead,
// but for log_sum_exp and LayerNorm's statistics, and those of SumLosses, SumValues and their
// backward passes. The others stay f32, so a GEMM rounds its weights itself. Arithmetic and sums
// are in f32.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include <lockstep/core/random.hpp>
#include <lockstep/core/range.hpp>
#include <lockstep/optim/optimizer.hpp>

namespace lockstep::kernels {

// Copies, sums and broadcasts

/// x -> y: the same tensor, from one layout to the other.
struct Relayout {};

/// x -> y, element-wise: from f32 to bf16, rounded to nearest, or back.
struct Cast {};

/// a, b -> y=a or y=b: the element-wise sum, of f32 or (without `relu`) f64.
struct Add {
  bool relu = false;
};

/// a, b -> y=a or y=b: the element-wise product.
struct Multiply {};

/// x [outer, inner] -> y [outer, n, inner], times `scale`. Only the operands' sizes matter, and
/// they give `outer` and `n`.
struct Repeat {
  std::int64_t inner = 1;
  float scale = 1;
};

/// x [outer, n, inner] -> y [outer, inner]: the sum over n, times `scale`. Sizes as in Repeat.
struct SumAxis {
  std::int64_t inner = 1;
  float scale = 1;
};

// The axes of these four count from the end, so they are negative.

/// x -> y, with two axes swapped. `first` is below `second`.
struct Transpose {
  int first = -2;
  int second = -1;
};

/// x... -> y: one after the other along the axis.
struct Concat {
  int axis = -1;
};

/// x -> y: as much of the axis as y has, from `begin` on.
struct Slice {
  int axis = -1;
  std::int64_t begin = 0;
};

/// dy -> dx: zeros, with dy from `begin` on.
struct SliceBackward {
  int axis = -1;
  std::int64_t begin = 0;
};

/// ids i32 [rows...], table [entries, width] -> y [rows..., width]. The ids are in range.
struct Embedding {};

/// ids, dy -> dtable. Rows with the same id add up in a fixed order.
struct EmbeddingBackward {};

// Matmuls and attention

/// x [rows..., in], w, bias? [out], residual? [rows..., out] -> y=residual [rows..., out]
struct Linear {
  /// w is [in, out], not PyTorch's [out, in]. The backward pass for x is Linear with this flipped.
  bool inputs_first = false;
  bool bias = false;
  bool residual = false;
  /// Whether a ReLU is applied last.
  bool relu = false;
};

/// a [rows..., m], b [rows..., n] -> y [m, n]: a transposed, times b.
struct SumOuterProducts {};

/// a [stack..., m, k], b [stack..., k, n] -> y [stack..., m, n]. A transposed operand is stored
/// with its last two axes swapped.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// qkv [batch, tokens, 3 * width] -> y [batch, tokens, width], log_sum_exp [batch, heads, tokens].
/// A row of qkv holds all heads' queries, then their keys, then their values. For each head,
/// y = softmax(q k' / sqrt(width / heads)) v. If causal, a token attends to no later one.
struct Attention {
  std::int64_t heads = 1;
  bool causal = false;
};

/// dy, qkv, y, log_sum_exp -> dqkv
struct AttentionBackward {
  std::int64_t heads = 1;
  bool causal = false;
};

// Convolution and pooling

/// A square window that slides over an image padded on all sides.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
};

/// x image, w [out, in / groups, size, size], bias? [out] -> y image
struct Conv {
  Window window;
  std::int64_t groups = 1;
  bool bias = false;
  bool relu = false;
};

/// dy image, w -> dx image
struct ConvBackwardData {
  Window window;
  std::int64_t groups = 1;
};

/// x image, dy image -> dw, dbias? [out]
struct ConvBackwardWeights {
  Window window;
  std::int64_t groups = 1;
  bool bias = false;
};

/// x image -> y image, winners (u8, with y's shape and layout, in a code of the device's own).
/// The first of equal maxima wins. Padding never does. The window's size is at most 15.
struct MaxPool {
  Window window;
  /// Pools relu(x). Where that is 0, nothing wins, so the backward pass needs no mask.
  bool relu = false;
};

/// dy image, winners -> dx image
struct MaxPoolBackward {
  Window window;
};

/// x image -> y image. Padding counts as zeros, as by default in PyTorch.
struct AveragePool {
  Window window;
};

/// dy image -> dx image
struct AveragePoolBackward {
  Window window;
};

/// x image -> y [batch, channels]: the mean over height and width.
struct GlobalPool {};

/// dy [batch, channels] -> dx image
struct GlobalPoolBackward {};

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
struct LayerNormBackward {};

// Element-wise

enum class Activation : std::uint8_t { relu, gelu, gelu_tanh, tanh, sigmoid, silu };

/// Whether the function's derivative is computed from its result, and not from its argument.
constexpr bool derivative_from_result(Activation function) {
  return function == Activation::relu || function == Activation::tanh ||
         function == Activation::sigmoid;
}

/// x -> y=x
struct Activate {
  Activation function = Activation::relu;
};

/// dy, y or x as `derivative_from_result` says -> dx=dy
struct ActivateBackward {
  Activation function = Activation::relu;
};

/// x [batch, ...], ids i64 [batch], StepSettings -> y=x. It is its own backward pass. Element `e`
/// of an example is zeroed if Random(seed, purpose, epoch, id).uniform(e) < probability, and else
/// divided by 1 - probability.
struct Dropout {
  float probability = 0;
  Purpose purpose;
};

// Losses and metrics. A label below 0 is ignored: it adds to no sum and no count.

/// logits [rows..., classes], labels i32 [rows...] -> Tally, log_sum_exp [rows...]
struct CrossEntropy {
  float smoothing = 0;
};

/// logits, labels, log_sum_exp, seed [] -> dlogits=logits: seed times the gradient of the sum.
struct CrossEntropyBackward {
  float smoothing = 0;
};

/// logits [rows..., classes], labels i32 [rows...] -> Tally of the rows in which fewer than `k`
/// classes come before the label's. Of equal logits, the lower class comes first; a row whose
/// label has a NaN logit is wrong.
struct TopK {
  std::int64_t k = 1;
};

/// An element-wise loss or metric of a prediction x and its target t.
enum class ElementLoss : std::uint8_t {
  squared_error,
  absolute_error,
  /// x is a logit, and t from 0 to 1.
  binary_cross_entropy,
  /// 1 if x > 0 exactly where t > 0.5, and x is no NaN.
  binary_match,
};

/// x, targets -> Tally, which counts the elements.
struct SumLosses {
  ElementLoss loss = ElementLoss::squared_error;
};

/// x, targets, seed [] -> dx=x. Not for `binary_match`.
struct SumLossesBackward {
  ElementLoss loss = ElementLoss::squared_error;
};

/// x, labels? (i32, with x's shape) -> Tally of the elements. One that is ignored may be a NaN.
struct SumValues {
  bool labelled = false;
};

/// seed [], labels? -> dx: the seed, or 0 where the element is ignored.
struct SumValuesBackward {
  bool labelled = false;
};

// The optimizer's update. These run on all ranks with the same input and must give the same bits
// whatever the thread count. They work on flat arenas, in the given segments only.

/// One parameter, or the part of it that a rank updates.
struct Segment {
  Range elements;
  bool decays = false;
};

/// values [n] -> sums f64 [segments]: of squares. Finite values never overflow it.
struct SumSquares {
  std::vector<Segment> segments;
};

/// loss Tally, squares f64 [segments] -> UpdateDecision, updated. It commits the update (lets the
/// optimizer apply it) if targets were counted and the norm is finite. Clipping multiplies by
/// min(1, clip_norm / (norm + 1e-6)), as in PyTorch.
struct Decide {
  double clip_norm = 0;
  /// The last this many squares are those of running statistics. They are no part of the norm, but
  /// make it NaN unless they are finite.
  std::int64_t statistics = 0;
};

/// gradient [n], StepSettings, UpdateDecision -> weights [n], velocity? [n], both updated.
/// There is a velocity if there is momentum. The rate is StepSettings', here and below.
struct SgdUpdate {
  optim::Sgd settings;
  std::vector<Segment> segments;
};

/// gradient [n], StepSettings, UpdateDecision -> weights [n], mean [n], square [n], all updated.
struct AdamWUpdate {
  optim::AdamW settings;
  std::vector<Segment> segments;
};

// LARS and LAMB scale the step of each segment that decays by a trust ratio, which is 1 for the
// other segments and where a norm is 0. `*_squares` are f64 [segments], as SumSquares gives them.

/// gradient [n], StepSettings, UpdateDecision, gradient_squares, weight_squares -> weights [n],
/// velocity [n], both updated. With g the scaled gradient: ratio = trust |w| / (|g| + decay |w|);
/// velocity = momentum velocity + lr ratio (g + decay w); w -= velocity.
struct LarsUpdate {
  optim::Lars settings;
  std::vector<Segment> segments;
};

/// weights [n], UpdateDecision -> gradient [n], mean [n], square [n], all updated. The gradient
/// becomes the direction: Adam's, with both bias corrections, plus decay w.
struct LambDirection {
  optim::Lamb settings;
  std::vector<Segment> segments;
};

/// direction [n], StepSettings, UpdateDecision, direction_squares, weight_squares -> weights [n],
/// updated: w -= lr (|w| / |direction|) direction.
struct LambUpdate {
  std::vector<Segment> segments;
};

/// A running average, and the weight that each step has in it.
struct Average {
  Range elements;
  float momentum = 0;
};

/// sums [n], examples Tally, UpdateDecision -> buffers [m], updated. An average moves towards its
/// sum / examples.count. At each of `counters`, the two elements that hold an i64 gain 1.
struct TrackStatistics {
  std::vector<Average> averages;
  std::vector<std::int64_t> counters;
};

// Accumulating gradients and averaging replicas

/// Fixed-point numbers, held in f64: the multiples of `step`, a power of two. Their sums are exact,
/// and so the same in any order, as long as they stay below 2^53 steps.
struct Grid {
  double step = 1;
  /// A number that is larger becomes a NaN.
  double limit = 1;
};

/// x (f32 or f64) -> sum f64, updated: it gains x, rounded to the grid. With `begins`, it was 0.
struct AddOnGrid {
  Grid grid;
  bool begins = false;
};

/// x f64 -> y: rounded to the nearest f32.
struct RoundToFloat {};

/// x, factor [1] -> y=x: each element times the factor.
struct Scale {};

/// Any of the above. It is a class and not an alias, so that other headers can declare it.
struct Spec
    : std::variant<Relayout, Cast, Add, Multiply, Repeat, SumAxis, Transpose, Concat, Slice,
                   SliceBackward, Embedding, EmbeddingBackward, Linear, SumOuterProducts, MatMul,
                   Attention, AttentionBackward, Conv, ConvBackwardData, ConvBackwardWeights,
                   MaxPool, MaxPoolBackward, AveragePool, AveragePoolBackward, GlobalPool,
                   GlobalPoolBackward, BatchMoments, BatchStatistics, BatchNorm,
                   BatchNormBackwardSums, BatchNormBackward, LayerNorm, LayerNormBackward, Activate,
                   ActivateBackward, Dropout, CrossEntropy, CrossEntropyBackward, TopK, SumLosses,
                   SumLossesBackward, SumValues, SumValuesBackward, SumSquares, Decide, SgdUpdate,
                   AdamWUpdate, LarsUpdate, LambDirection, LambUpdate, TrackStatistics, AddOnGrid,
                   RoundToFloat, Scale> {
  using variant::variant;
};

}  // namespace lockstep::kernels
