// The losses and metrics that give each element a score.
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/internals.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class SumScores final : public Builtin<kernels::SumScores> {
 public:
  SumScores(std::string_view name, kernels::Score score) : Builtin({score}), name_(name) {}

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
    if (spec().score == kernels::Score::binary_match) return Operation::backward(pass);
    const auto gradient = [&](Value x, Value other) {
      return call({describe() + " backward",
                   kernels::SumScoresBackward{spec().score},
                   {x, other, pass.output_gradients[0]},
                   {x.type()},
                   {.overwrites = {0}}})[0];
    };
    pass.input_gradients[0] = gradient(pass.inputs[0], pass.inputs[1]);
    if (!pass.wanted[1]) return;
    if (spec().score == kernels::Score::binary_cross_entropy) {
      reject("bce: the targets depend on a variable, and have no gradient");
    }
    // The errors are symmetric.
    pass.input_gradients[1] = gradient(pass.inputs[1], pass.inputs[0]);
  }

 private:
  std::string_view name_;
};

Value sum_scores(std::string_view name, kernels::Score score, Value x, Value targets) {
  return counting(x.graph().apply(std::make_shared<SumScores>(name, score), {x, targets})[0], x);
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

Value mse(Value predictions, Value targets) {
  return sum_scores("mse", kernels::Score::squared_error, predictions, targets);
}

Value mae(Value predictions, Value targets) {
  return sum_scores("mae", kernels::Score::absolute_error, predictions, targets);
}

Value bce(Value logits, Value targets) {
  return sum_scores("bce", kernels::Score::binary_cross_entropy, logits, targets);
}

Value binary_accuracy(Value logits, Value targets) {
  return sum_scores("binary_accuracy", kernels::Score::binary_match, logits, targets);
}

Value tally(Value scores) {
  require_floats("tally", scores.type());
  // Every example gets a variable's score, so that it counts alike however a batch is divided.
  if (!scores.type().per_example) scores = broadcast(mean(flatten(scores), 0), {}, true);
  return counting(record<SumValues>(kernels::SumValues{}, {scores}), scores);
}

Value tally(Value scores, Value labels) {
  require_floats("tally", scores.type());
  const ValueType expected{DType::i32, scores.shape()};
  if (labels.type() != expected) {
    reject("tally: scores of {} need labels of {}, not {}", to_string(scores.shape()),
           to_string(expected), to_string(labels.type()));
  }
  scores = broadcast(scores, scores.shape(), true);
  return counting(record<SumValues>(kernels::SumValues{true}, {scores, labels}), labels);
}

}  // namespace lockstep::nn
