// Losses and metrics. Each gives a tally, a sum and its count, which ranks all-reduce and divide
// once.
#include <limits>

#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class CrossEntropy final : public Builtin<kernels::CrossEntropy> {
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
};

/// Checks the shapes now, and has the labels' range checked in every batch.
void require_label_per_row(std::string_view who, Value logits, Value labels) {
  require_floats(who, logits.type(), 1);
  const ValueType expected{DType::i32, logits.shape().slice(0, logits.shape().rank() - 1)};
  if (!logits.type().per_example || labels.type() != expected) {
    reject("{}: logits of {} need labels of {}, not {}", who, to_string(logits.shape()),
           to_string(expected), to_string(labels.type()));
  }
  labels.graph().limit(labels, {std::numeric_limits<std::int32_t>::min(), logits.shape()[-1]});
}

class SumLosses final : public Builtin<kernels::SumLosses> {
 public:
  SumLosses(std::string_view name, kernels::ElementLoss loss) : Builtin({loss}), name_(name) {}

  std::string describe() const override { return std::string(name_); }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    require_floats(name_, inputs[0]);
    if (!inputs[0].per_example || inputs[0] != inputs[1]) {
      reject("{}: predictions of {} need targets of the same type and shape, not {}", name_,
             to_string(inputs[0]), to_string(inputs[1]));
    }
    return {tally_type()};
  }

  void backward(Backward& pass) const override {
    if (spec().loss == kernels::ElementLoss::binary_match) return Operation::backward(pass);
    const auto gradient = [&](Value x, Value other) {
      return call({describe() + " backward",
                   kernels::SumLossesBackward{spec().loss},
                   {x, other, pass.output_gradients[0]},
                   {x.type()},
                   {.overwrites = {0}}})[0];
    };
    pass.input_gradients[0] = gradient(pass.inputs[0], pass.inputs[1]);
    if (!pass.wanted[1]) return;
    if (spec().loss == kernels::ElementLoss::binary_cross_entropy) {
      reject("bce: the targets depend on a variable, and have no gradient");
    }
    // The errors are symmetric.
    pass.input_gradients[1] = gradient(pass.inputs[1], pass.inputs[0]);
  }

 private:
  std::string_view name_;
};

Value sum_losses(std::string_view name, kernels::ElementLoss loss, Value x, Value targets) {
  return with_count(x.graph().apply(std::make_shared<SumLosses>(name, loss), {x, targets})[0], x);
}

class SumValues final : public Builtin<kernels::SumValues> {
 public:
  using Builtin::Builtin;

  std::string describe() const override { return "tally"; }
  std::vector<ValueType> outputs(std::span<const ValueType> /*inputs*/) const override {
    return {tally_type()};
  }

  void backward(Backward& pass) const override {
    std::vector<Value> inputs = pass.inputs;
    inputs[0] = pass.output_gradients[0];
    pass.input_gradients[0] = call({"tally backward",
                                    kernels::SumValuesBackward{spec().labelled},
                                    inputs,
                                    {pass.inputs[0].type()}})[0];
  }
};

}  // namespace

Value cross_entropy(Value logits, Value labels, float label_smoothing) {
  require_label_per_row("cross_entropy", logits, labels);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    reject("cross_entropy: expected label smoothing from 0 to 1, found {}", label_smoothing);
  }
  return with_count(record<CrossEntropy>(kernels::CrossEntropy{label_smoothing}, {logits, labels}),
                    labels);
}

Value accuracy(Value logits, Value labels, std::int64_t top) {
  require_label_per_row("accuracy", logits, labels);
  if (top < 1) reject("accuracy: expected the top 1 or more, found {}", top);
  return call(
      {fmt::format("top {}", top), kernels::TopK{top}, {logits, labels}, {tally_type()}})[0];
}

Value mse(Value predictions, Value targets) {
  return sum_losses("mse", kernels::ElementLoss::squared_error, predictions, targets);
}

Value mae(Value predictions, Value targets) {
  return sum_losses("mae", kernels::ElementLoss::absolute_error, predictions, targets);
}

Value bce(Value logits, Value targets) {
  return sum_losses("bce", kernels::ElementLoss::binary_cross_entropy, logits, targets);
}

Value binary_accuracy(Value logits, Value targets) {
  return sum_losses("binary_accuracy", kernels::ElementLoss::binary_match, logits, targets);
}

Value tally(Value scores) {
  require_floats("tally", scores.type());
  // A value without a batch dimension is repeated for every example, so that it counts alike
  // however a batch is divided.
  if (!scores.type().per_example) scores = broadcast(mean(flatten(scores), 0), {}, true);
  return with_count(record<SumValues>(kernels::SumValues{}, {scores}), scores);
}

Value tally(Value scores, Value labels) {
  require_floats("tally", scores.type());
  const ValueType expected{DType::i32, scores.shape()};
  if (labels.type() != expected) {
    reject("tally: scores of {} need labels of {}, not {}", to_string(scores.shape()),
           to_string(expected), to_string(labels.type()));
  }
  scores = broadcast(scores, scores.shape(), true);
  return with_count(record<SumValues>(kernels::SumValues{true}, {scores, labels}), labels);
}

}  // namespace lockstep::nn
