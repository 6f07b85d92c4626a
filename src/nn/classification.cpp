#include <limits>

#include <lockstep/nn/losses.hpp>

#include "core/fail.hpp"
#include "graph/internals.hpp"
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

}  // namespace

Value cross_entropy(Value logits, Value labels, float label_smoothing) {
  require_label_per_row("cross_entropy", logits, labels);
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    reject("cross_entropy: expected label smoothing from 0 to 1, found {}", label_smoothing);
  }
  return counting(record<CrossEntropy>(kernels::CrossEntropy{label_smoothing}, {logits, labels}),
                  labels);
}

Value accuracy(Value logits, Value labels, std::int64_t top) {
  require_label_per_row("accuracy", logits, labels);
  if (top < 1) reject("accuracy: expected the top 1 or more, found {}", top);
  return call(
      {fmt::format("top {}", top), kernels::TopK{top}, {logits, labels}, {tally_type()}})[0];
}

}  // namespace lockstep::nn
