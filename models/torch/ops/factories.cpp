// The operations that make tensors: of constants, and of random numbers.
#include <cmath>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// A factory's own tensor, if it has one, only tells a shape or a type. But where the result is
/// like it, the batch lies as it does there.
Shape shape_made(Call& call) {
  call.ignore({"size", "stride"});
  if (call.is_tensor("self") && !call.name().starts_with("new_")) call.depend_on(call.tensor());
  return call.result().example_shape();
}

Value filled(Call& call, const Term& number) {
  return full(call.graph(), shape_made(call), number);
}

/// The numbers `first + index * step`, computed in doubles.
Value progression(Call& call, double first, double step) {
  const TensorType type = call.result();
  Tensor numbers = table_of(Shape(type.sizes));
  for (double index = 0; double& number : numbers.values<double>()) number = first + index++ * step;
  if (type.dtype == DType::i32) {
    for (double& number : numbers.values<double>()) number = std::trunc(number);
  }
  return constant(call.graph(), numbers.to(type.dtype));
}

Results range(Call& call) {
  call.ignore({"end"});
  const TensorType type = call.result();
  const double start = call.number("start", 0);
  const double step = call.number("step", 1);
  if (!type.batch_axis) return progression(call, start, step);
  Traced rows(full(call.graph(), {}, 0), {1});
  if (start != 0 || step != 1 || type.sizes != Dims{1}) reject_mixing();
  rows.storage().is_example_index = true;
  return rows;
}

Value linear_space(Call& call) {
  const double start = call.number("start");
  const double steps = call.number("steps");
  return progression(call, start, steps > 1 ? (call.number("end") - start) / (steps - 1) : 0);
}

Value uniform(Call& call) {
  return rand(call.key(), call.graph(), shape_made(call));
}

Value standard_normal(Call& call) {
  return randn(call.key(), call.graph(), shape_made(call));
}

Value bernoulli(Call& call) {
  const bool is_own_probability = call.name() == "bernoulli" && !call.has("p");
  return uniform(call) < (is_own_probability ? call.term("self") : call.term("p", 0.5));
}

/// The probability of a dropout, or 0 if it is switched off.
double dropped_share(Call& call) {
  const double probability = call.number("p");
  return call.trains("train") ? probability : 0;
}

/// Booleans that are true for what a dropout keeps: elements, or whole channels.
Value kept_by(Call& call, double probability) {
  const Traced x = call.tensor();
  Dims sizes = x.sizes();
  if (call.name().starts_with("feature")) std::fill(sizes.begin() + x.wrap(1) + 1, sizes.end(), 1);
  const Value numbers = rand(call.key(), call.graph(), Shape(sizes));
  return call.operand(Traced(numbers, sizes)) >= probability;
}

Results drop(Call& call) {
  const double probability = dropped_share(call);
  if (probability == 0) return call.tensor();
  const Value x = call.operand();
  if (probability == 1) return x * 0;
  if (call.graph().training() && !call.name().starts_with("feature")) {
    return dropout(call.key(), expand_batch(x), static_cast<float>(probability));
  }
  return x * where(kept_by(call, probability), 1 / (1 - probability), 0.0);
}

/// It sets what it drops to SELU's lowest value, and restores the mean and the variance.
Results alpha_drop(Call& call) {
  const double probability = dropped_share(call);
  if (probability == 0) return call.tensor();
  constexpr double lowest = -1.7580993408473766;
  const double factor = 1 / std::sqrt((1 - probability) * (1 + probability * lowest * lowest));
  return factor *
         (where(kept_by(call, probability), call.operand(), lowest) - probability * lowest);
}

}  // namespace

void add_factory_rules(Rules& rules) {
  add(rules, "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided",
      [](Call& call) { return filled(call, 0.0); });
  add(rules, "ones ones_like new_ones", [](Call& call) { return filled(call, 1.0); });
  add(rules, "full full_like new_full",
      [](Call& call) { return filled(call, call.term("fill_value")); });
  add(rules, "scalar_tensor", [](Call& call) { return filled(call, call.term("s")); });
  add(rules, "fill", [](Call& call) { return filled(call, call.term("value")); });
  add(rules, "copy", [](Call& call) { return filled(call, call.operand("src")); });
  add(rules, "arange", range);
  add(rules, "linspace", linear_space);
  add(rules, "eye", [](Call& call) {
    const std::int64_t rows = call.integer("n");
    return unsqueeze(arange(call.graph(), rows), 1) ==
           arange(call.graph(), call.integer("m", rows));
  });
  add(rules, "dropout native_dropout feature_dropout", drop);
  add(rules, "alpha_dropout feature_alpha_dropout", alpha_drop);
}

void add_random_rules(Rules& rules) {
  add(rules, "rand rand_like uniform", [](Call& call) {
    const double from = call.number("from", 0);
    return from + uniform(call) * (call.number("to", 1) - from);
  });
  add(rules, "randn randn_like", standard_normal);
  add(rules, "normal", [](Call& call) {
    const Value drawn = call.term("mean", 0) + call.term("std", 1) * standard_normal(call);
    // PyTorch lets no gradient through to the mean or the standard deviation.
    return detach(drawn);
  });
  add(rules, "randint randint_like", [](Call& call) {
    const double low = call.number("low", 0);
    const double high = call.number("high");
    return minimum(floor(uniform(call) * (high - low)) + low, high - 1);
  });
  add(rules, "bernoulli", bernoulli);
  // The uniform numbers include 0, whose logarithm would be infinite.
  add(rules, "exponential",
      [](Call& call) { return -log(maximum(uniform(call), 0x1p-25)) / call.number("lambd", 1); });
}

}  // namespace lockstep::models::pt2
