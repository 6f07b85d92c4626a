// A trainer whose rate is 0 serves as the function to differentiate.
#include <algorithm>
#include <cmath>
#include <utility>

#include <lockstep/train/trainer.hpp>

#include "core/fail.hpp"
#include "graph/program.hpp"

namespace lockstep {
namespace {

constexpr std::size_t most_checked_elements = 64;
constexpr float perturbation = 0x1p-8F;
/// The error that is allowed, as a part of the norm of the slopes.
constexpr double slope_tolerance = 0.01;
/// How far rounding in f32 may move the loss, as a part of it.
constexpr double loss_rounding = 0x1p-22;

/// The order is from the loss down, so that the first wrong one lies next to the fault. Those that
/// get no gradient come last.
std::vector<std::string> parameters_of(const Program& program) {
  std::vector<std::string> names;
  for (const NamedValue& gradient : program.gradients) names.push_back(gradient.name);
  for (const Variable& variable : program.variables) {
    if (variable.kind == Variable::Kind::parameter && std::ranges::count(names, variable.name) == 0)
      names.push_back(variable.name);
  }
  return names;
}

class GradientCheck {
 public:
  GradientCheck(Strategy& strategy, const Model& model, const data::Batch& batch)
      : trainer_(strategy, model, optim::Sgd{.lr = 0}), batch_(batch) {
    const StepResult first = trainer_.step(batch);
    if (first.skipped) {
      reject("the gradient cannot be checked: {}",
             first.targets == 0 ? "the batch has no target that counts" : "it is not finite");
    }
    loss_ = first.loss;
    gradients_ = trainer_.gradients();
    state_ = trainer_.state();
  }

  /// A derivative must lie between the slopes to its left and right, which part where a change
  /// crosses a kink, as ReLU has.
  void check(const std::string& name) {
    const std::span<float> values = state_.at(name).values<float>();
    const auto gradient = gradients_.find(name);
    const double noise = loss_rounding * std::abs(loss_) / perturbation;
    double errors = 0;
    double slopes = 0;
    double worst = 0;
    std::string example;
    for (std::size_t at = 0; at < values.size(); at += 1 + values.size() / most_checked_elements) {
      const auto [low, high] =
          std::minmax({slope(values[at], -perturbation), slope(values[at], perturbation)});
      const double derived =
          gradient == gradients_.end() ? 0 : gradient->second.values<float>()[at];
      const double error = std::abs(derived - std::clamp(derived, low - noise, high + noise));
      errors += error * error;
      slopes += std::pow((low + high) / 2, 2);
      if (error <= worst) continue;
      worst = error;
      example = fmt::format("{:.4g} for element {}, and the loss has a slope of {:.4g}", derived,
                            at, (low + high) / 2);
    }
    if (std::sqrt(errors) <= slope_tolerance * std::sqrt(slopes)) return;
    reject(
        "the gradient of {} is wrong: it is {}.\n"
        "Check the backward rules between that parameter and the loss.",
        name, example);
  }

 private:
  /// `value` lies in the state.
  double slope(float& value, float by) {
    const float before = std::exchange(value, value + by * std::max(1.0F, std::abs(value)));
    trainer_.restore(state_);
    return (trainer_.step(batch_).loss - loss_) / (std::exchange(value, before) - before);
  }

  Trainer trainer_;
  const data::Batch& batch_;
  double loss_ = 0;
  TensorMap gradients_;
  TensorMap state_;
};

}  // namespace

void check_gradients(const Model& model, const data::Batch& batch, DeviceKind device) {
  run_on_threads(1, [&](Communicator& alone) {
    Strategy strategy(alone, {.device = device, .threads = 1, .log = nullptr});
    GradientCheck gradients(strategy, model, batch);
    for (const std::string& name : parameters_of(build_program(model, Mode::training))) {
      gradients.check(name);
    }
  });
}

}  // namespace lockstep
