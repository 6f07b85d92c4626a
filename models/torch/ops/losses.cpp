// PyTorch's losses with reduction="none", of which a user's own loss is made. The mean over the
// batch is the trainer's.
#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

void add_loss(Rules& rules, std::string_view names, Value (*loss)(Call&)) {
  add(rules, names, [=](Call& call) {
    if (call.integer("reduction", 1) != 0) {
      reject("reduces over the batch, which the trainer does. Give it reduction=\"none\"");
    }
    return loss(call);
  });
}

Value error_of(Call& call) {
  return call.operand() - call.operand("target");
}

Value weighted(Call& call, Value loss) {
  return call.has("weight") ? loss * call.operand("weight") : loss;
}

Value huber_of(Value error, double delta) {
  return where(abs(error) < delta, square(error) / 2, delta * (abs(error) - delta / 2));
}

/// cross_entropy and nll_loss, whose classes are on the second axis.
Value class_loss(Call& call) {
  const Traced input = call.tensor();
  const Traced target = call.tensor("target");
  const int axis = input.example_axis(input.rank() == 1 ? 0 : 1);
  Value scores = call.example(input);
  if (call.name() == "cross_entropy_loss") scores = log_softmax(scores, axis);
  if (Value weights = call.weight("weight")) {
    while (weights.shape().rank() < scores.shape().rank() - axis) weights = unsqueeze(weights, -1);
    scores *= weights;
  }
  const double smoothing = call.number("label_smoothing", 0);
  const std::int64_t ignored = call.integer("ignore_index", -100);
  const auto smoothed = [&](Value of_target) {
    if (smoothing == 0) return -of_target;
    return -(1 - smoothing) * of_target - smoothing * mean(scores, axis, keepdim);
  };
  if (target.dtype() == DType::f32)
    return smoothed(sum(scores * call.example(target), axis, keepdim));
  const Value labels = call.read(target, scores.shape().with(axis, 1));
  const Mask counts = labels != ignored;
  return where(counts, smoothed(gather(scores, axis, where(counts, labels, 0))), 0);
}

}  // namespace

void add_loss_rules(Rules& rules) {
  add_loss(rules, "mse_loss", [](Call& call) { return square(error_of(call)); });
  add_loss(rules, "l1_loss", [](Call& call) { return abs(error_of(call)); });
  add_loss(rules, "huber_loss",
           [](Call& call) { return huber_of(error_of(call), call.number("delta", 1)); });
  add_loss(rules, "smooth_l1_loss", [](Call& call) {
    const double beta = call.number("beta", 1);
    return beta == 0 ? abs(error_of(call)) : huber_of(error_of(call), beta) / beta;
  });
  add_loss(rules, "cross_entropy_loss nll_loss nll_loss_nd nll_loss2d", class_loss);
  add_loss(rules, "binary_cross_entropy", [](Call& call) {
    const Value target = call.operand("target");
    // PyTorch keeps the logarithms above -100.
    const auto safe_log = [](Value p) { return where(p > 0, log(where(p > 0, p, 1)), -100); };
    return weighted(
        call, -target * safe_log(call.operand()) - (1 - target) * safe_log(1 - call.operand()));
  });
  add_loss(rules, "binary_cross_entropy_with_logits", [](Call& call) {
    const Value target = call.operand("target");
    return weighted(call, call.term("pos_weight", 1) * target * softplus(-call.operand()) +
                              (1 - target) * softplus(call.operand()));
  });
  add_loss(rules, "kl_div", [](Call& call) {
    const Value target = call.operand("target");
    if (call.flag("log_target")) return exp(target) * (target - call.operand());
    return target * (log(where(target > 0, target, 1)) - call.operand());
  });
}

}  // namespace lockstep::models::pt2
