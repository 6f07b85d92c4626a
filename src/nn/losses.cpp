// Losses and metrics. Each gives a tally, a sum and its count, which ranks all-reduce and divide
// once. A new one computes its scores with the functions of math.hpp, and passes them to `tally`.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/counting.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class SumValues final : public Builtin<kernels::SumValues>, public Counted {
 public:
  /// The tally of `terms`, each of which counts as much as `counts` says, or once without them.
  static Value of(Value terms, Value counts = {}) {
    std::vector inputs{broadcast(terms, terms.shape(), true)};
    // A step without a positive count is skipped as empty, which would hide the NaN in its terms.
    if (counts) inputs.push_back(broadcast(where(isnan(counts), 1, counts), terms.shape(), true));
    const auto operation = std::make_shared<SumValues>(
        kernels::SumValues{static_cast<bool>(counts)}, terms.shape().rank());
    return terms.graph().apply(operation, inputs)[0];
  }

  SumValues(const kernels::SumValues& spec, int rank) : Builtin(spec), rank_(rank) {}

  std::string describe() const override { return "tally"; }
  Traits traits() const override { return {.layout = LayoutRule::any, .spatial_axes = rank_ - 1}; }
  std::vector<ValueType> outputs(std::span<const ValueType> /*inputs*/) const override {
    return {tally_type()};
  }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] = broadcast_to(pass.output_gradients[0], pass.inputs[0].type());
  }
  Value count(std::span<const Value> inputs) const override {
    if (spec().weighted) return of(inputs[1], inputs[1]);
    const auto elements = static_cast<double>(inputs[0].shape().elements());
    const Value each = full(inputs[0].graph(), {}, elements);
    return of(each, each);
  }

 private:
  int rank_;
};

class CrossEntropy final : public Builtin<kernels::CrossEntropy>, public Counted {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    if (spec().smoothing == 0) return "cross-entropy";
    return fmt::format("cross-entropy (label smoothing {})", spec().smoothing);
  }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {tally_type(), {DType::f32, inputs[1].shape}};
  }
  void backward(Backward& pass) const override {
    const Value logits = pass.inputs[0];
    pass.input_gradients[0] =
        call({"cross-entropy backward",
              kernels::CrossEntropyBackward{spec().smoothing},
              {logits, pass.inputs[1], pass.outputs[1], pass.output_gradients[0]},
              {logits.type()},
              {.overwrites = {0}}})[0];
  }
  Value count(std::span<const Value> inputs) const override {
    const Value counts = cast(inputs[1] >= 0, DType::f32);
    return SumValues::of(counts, counts);
  }
};

/// Logits with their classes in the last axis, and a label for each row. Both are per example.
struct LabelledRows {
  /// Checks the shapes now, and has the labels' range checked in every batch.
  LabelledRows(std::string_view who, Value given_logits, Value given_labels, int axis) {
    require_floats(who, given_logits.type(), 1);
    const Shape shape = given_logits.shape();
    axis = axis_of(who, given_logits, axis);
    const ValueType expected{DType::i32, spliced(shape, axis, {})};
    if (given_labels.type().dtype != expected.dtype || given_labels.shape() != expected.shape) {
      reject("{}: logits of {} need labels of {}, not {}{}", who, to_string(shape),
             to_string(expected), to_string(given_labels.type()),
             origins_of({given_logits, given_labels}));
    }
    classes = shape[axis];
    given_labels.graph().limit(given_labels, {std::numeric_limits<std::int32_t>::min(), classes});

    std::vector<int> order = first_axes(shape.rank());
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    logits = permuted(broadcast(given_logits, shape, true), order);
    labels = broadcast(given_labels, expected.shape, true);
  }

  /// The labels in an axis of size 1, with the nearest class for one that is out of range.
  Value indices() const { return unsqueeze(clamp(labels, 0, classes - 1), -1); }

  Value logits;
  Value labels;
  std::int64_t classes = 0;
};

void require_targets(std::string_view who, Value predictions, Value targets) {
  require_floats(who, predictions.type());
  const DType dtype = targets.type().dtype;
  if (targets.shape() == predictions.shape() && (dtype == DType::f32 || dtype == DType::u8)) return;
  reject("{}: predictions of {} need targets of the same type and shape, not {}{}", who,
         to_string(predictions.type()), to_string(targets.type()),
         origins_of({predictions, targets}));
}

/// Integers are refused, since `tally` takes those for labels, of which 0 counts.
void require_weights(std::string_view who, Value x, const Shape& shape, Value weights) {
  const DType dtype = weights.type().dtype;
  if (dtype != DType::f32 && dtype != DType::u8) {
    reject("{}: expected weights of f32 or booleans (u8), found {}. Compare them with 0 first.{}",
           who, to_string(weights.type()), origins_of({weights}));
  }
  if (broadcast_shapes(shape, weights.shape()) != shape) {
    reject("{}: the weights {} do not broadcast to {}{}", who, to_string(weights.shape()),
           to_string(shape), origins_of({x, weights}));
  }
}

/// Floats that get no gradient, with a NaN for a weight below 0.
Value as_factors(Value weights) {
  if (weights.type().dtype == DType::u8) return where(weights, 1.0, 0.0);
  weights = detach(weights);
  return where(weights >= 0, weights, NAN);
}

void check_options(const CrossEntropyOptions& options, std::int64_t classes) {
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    reject("cross_entropy: expected label smoothing from 0 to 1, found {}",
           options.label_smoothing);
  }
  const std::vector<float>& weights = options.class_weights;
  if (!weights.empty() && std::ssize(weights) != classes) {
    reject("cross_entropy: expected a weight for each of {} classes, found {}", classes,
           weights.size());
  }
  for (const float weight : weights) {
    if (std::isfinite(weight) && weight >= 0) continue;
    reject("cross_entropy: expected class weights of 0 or more, found {}", weight);
  }
  if (!weights.empty() && std::ranges::max(weights) == 0) {
    reject("cross_entropy: all class weights are 0, so no label would count");
  }
}

/// Only the ratios of class weights matter. Small ones, such as 1 over a class's examples, are
/// raised by a power of two, or the fixed grid of exact sums would round them away.
Value scaled_class_weights(Graph& graph, std::vector<float> weights) {
  if (const float largest = std::ranges::max(weights); largest < 0x1p-4F) {
    for (float& weight : weights) weight = std::ldexp(weight, -std::ilogb(largest));
  }
  return constant(graph, Tensor({std::ssize(weights)}, weights));
}

Value composed_cross_entropy(const LabelledRows& rows, const CrossEntropyOptions& options) {
  Value factors = where(rows.labels < rows.classes, rows.labels >= 0, NAN);
  if (options.weights) factors *= where(factors, as_factors(options.weights), 0);
  factors = unsqueeze(factors, -1);
  // A row that is ignored may hold a NaN, which must not reach the gradient.
  Value surprises = -log_softmax(where(factors, rows.logits, 0));
  const Value indices = rows.indices();
  Value counts = factors;
  if (!options.class_weights.empty()) {
    const Value weights = scaled_class_weights(factors.graph(), options.class_weights);
    surprises *= weights;
    counts *= index_select(weights, 0, indices);
  }
  Value terms = gather(surprises, -1, indices);
  if (const float smoothing = options.label_smoothing; smoothing > 0) {
    terms = (1 - smoothing) * terms + smoothing * mean(surprises, -1, keepdim);
  }
  return SumValues::of(terms * factors, counts);
}

Value cross_entropy_with_probabilities(Value logits, Value targets,
                                       const CrossEntropyOptions& options) {
  require_floats("cross_entropy", logits.type(), 1);
  const Shape shape = logits.shape();
  const int axis = axis_of("cross_entropy", logits, options.axis);
  check_options(options, shape[axis]);
  if (options.weights) {
    const Shape rows = spliced(shape, axis, {});
    require_weights("cross_entropy", logits, rows, options.weights);
    logits = where(unsqueeze(expand(options.weights, rows), axis), logits, 0);
    targets = where(unsqueeze(expand(options.weights, rows), axis), targets, 0);
  }
  const double smoothing = options.label_smoothing;
  targets = (1 - smoothing) * targets + smoothing / static_cast<double>(shape[axis]);
  if (!options.class_weights.empty()) {
    const Shape on_axis = with_rank({}, shape.rank()).with(axis, shape[axis]);
    targets *= constant(logits.graph(), Tensor(on_axis, options.class_weights));
  }
  // A class that cannot occur adds 0, even if its logit is minus infinity.
  const Value scores = -sum(targets * where(targets, log_softmax(logits, axis), 0), axis);
  return options.weights ? tally(scores, options.weights) : tally(scores);
}

Value composed_accuracy(const LabelledRows& rows, std::int64_t top) {
  const Value logits = rows.logits;
  const Value own = gather(logits, -1, rows.indices());
  const Value label = unsqueeze(rows.labels, -1);
  const Mask wins_tie = (logits == own) & (arange(logits.graph(), rows.classes) < label);
  const Mask is_right = (sum((logits > own) | wins_tie, -1, keepdim) < top) & ~isnan(own);
  return tally(where(label < rows.classes, is_right, NAN), label >= 0);
}

/// Whether arithmetic has made these numbers. Views and copies do not count.
bool is_computed(Value value) {
  const Program& program = GraphInternals::program_of(value.graph());
  ValueId id = GraphInternals::id_of(value.graph(), value);
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, id) == 0) continue;
    const Operation& operation = *node->operation;
    if (spec_of<kernels::Map>(operation) || spec_of<kernels::SumAxis>(operation) ||
        spec_of<kernels::CumulativeSum>(operation)) {
      return true;
    }
    if (node->inputs.empty()) break;
    id = node->inputs[0];
  }
  return false;
}

/// The tally of `score(predictions, targets)`, which works element by element.
template <class Score>
Value tally_elements(std::string_view who, Value predictions, Value targets, Value weights,
                     const Score& score) {
  require_targets(who, predictions, targets);
  if (!weights) return tally(score(predictions, targets));
  require_weights(who, predictions, predictions.shape(), weights);
  // Masking only the scores would leave 0 times NaN in the gradient.
  return tally(score(where(weights, predictions, 0), where(weights, targets, 0)), weights);
}

}  // namespace

Value tally(Value scores) {
  require_numbers("tally", scores);
  // A value without a batch dimension is repeated for every example, so that it counts alike
  // however a batch is divided.
  return SumValues::of(scores.type().per_example ? cast(scores, DType::f32) : mean(scores));
}

Value tally(Value scores, Value weights) {
  require_numbers("tally", scores);
  if (weights.type().dtype == DType::i32) {
    if (weights.shape() != scores.shape()) {
      reject("tally: scores of {} need labels of the same shape, not {}{}",
             to_string(scores.shape()), to_string(weights.shape()), origins_of({scores, weights}));
    }
    if (is_computed(weights)) {
      reject(
          "tally: computed integers could be labels or weights.\nGive `labels >= 0` for labels, "
          "and cast weights to f32.");
    }
    weights = weights >= 0;
  }
  require_weights("tally", scores, scores.shape(), weights);
  const Value factors = as_factors(weights);
  return SumValues::of(where(factors, scores, 0) * factors, factors);
}

Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options) {
  if (labels.type().dtype == DType::f32 && labels.shape() == logits.shape()) {
    return cross_entropy_with_probabilities(logits, labels, options);
  }
  LabelledRows rows("cross_entropy", logits, labels, options.axis);
  check_options(options, rows.classes);
  const Value weights = options.weights;
  if (weights) {
    require_weights("cross_entropy", labels, labels.shape(), weights);
    rows.labels = where(weights, rows.labels, -1);
  }
  const kernels::CrossEntropy spec{options.label_smoothing};
  const bool rows_count_alike =
      options.class_weights.empty() && (!weights || weights.type().dtype == DType::u8);
  if (rows_count_alike && has_kernel(logits.graph(), spec)) {
    return record<CrossEntropy>(spec, {rows.logits, rows.labels});
  }
  return composed_cross_entropy(rows, options);
}

Value cross_entropy(Value logits, Value labels, float label_smoothing) {
  return cross_entropy(logits, labels, {.label_smoothing = label_smoothing});
}

Value accuracy(Value logits, Value labels, std::int64_t top, int axis) {
  const LabelledRows rows("accuracy", logits, labels, axis);
  if (top < 1) reject("accuracy: expected the top 1 or more, found {}", top);
  const kernels::TopK spec{top};
  if (!has_kernel(logits.graph(), spec)) return composed_accuracy(rows, top);
  return call({fmt::format("top {}", top), spec, {rows.logits, rows.labels}, {tally_type()}})[0];
}

Value mse(Value predictions, Value targets, Value weights) {
  return tally_elements("mse", predictions, targets, weights,
                        [](Value x, Value target) { return square(x - target); });
}

Value mae(Value predictions, Value targets, Value weights) {
  return tally_elements("mae", predictions, targets, weights,
                        [](Value x, Value target) { return abs(x - target); });
}

Value huber(Value predictions, Value targets, float delta, Value weights) {
  if (!(delta > 0 && std::isfinite(delta))) {
    reject("huber: expected a delta above 0, found {}", delta);
  }
  return tally_elements("huber", predictions, targets, weights, [&](Value x, Value target) {
    const Value error = abs(x - target);
    return where(error < delta, square(error) / 2, delta * (error - delta / 2));
  });
}

Value bce(Value logits, Value targets, const BceOptions& options) {
  const Term& weight = options.pos_weight;
  if (!weight.is_number) {
    require_weights("bce", logits, logits.shape(), weight.value);
  } else if (!(weight.number >= 0 && std::isfinite(weight.number))) {
    reject("bce: expected a pos_weight of 0 or more, found {}", weight.number);
  }
  return tally_elements("bce", logits, targets, options.weights, [&](Value x, Value target) {
    // softplus(x) and softplus(-x) share this part.
    const Value rest = log1p(exp(-abs(x)));
    return weight * target * (maximum(-x, 0) + rest) + (1 - target) * (maximum(x, 0) + rest);
  });
}

Value binary_accuracy(Value logits, Value targets, Value weights) {
  return tally_elements("binary_accuracy", logits, targets, weights,
                        [](Value x, Value target) { return where(target > 0.5, x > 0, x <= 0); });
}

Value kl_div(Value log_probabilities, Value targets, bool log_target) {
  require_targets("kl_div", log_probabilities, targets);
  const Value p = log_target ? exp(targets) : targets;
  // A class that cannot occur adds 0, even if its logarithm is infinite.
  const Value log_p = log_target ? targets : log(where(p, p, 1));
  return tally(sum(p * where(p, log_p - log_probabilities, 0)));
}

Value dice(Value probabilities, Value targets, float smooth) {
  require_floats("dice", probabilities.type(), 2);
  if (!(smooth >= 0 && std::isfinite(smooth))) {
    reject("dice: expected a smoothing of 0 or more, found {}", smooth);
  }
  const int rank = probabilities.shape().rank();
  std::vector<int> positions = first_axes(rank);
  if (targets.type().dtype == DType::i32) {
    const LabelledRows rows("dice", probabilities, targets, 0);
    probabilities = where(unsqueeze(rows.labels >= 0, -1), rows.logits, 0);
    targets = one_hot(rows.labels, rows.classes);
    positions.pop_back();
  } else {
    require_targets("dice", probabilities, targets);
    positions.erase(positions.begin());
  }
  const Value overlap = sum(probabilities * targets, positions);
  return tally(1 - (2 * overlap + smooth) / (sum(probabilities + targets, positions) + smooth));
}

}  // namespace lockstep::nn
