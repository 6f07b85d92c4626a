// The arithmetic of the optimizers and of exact accumulation. Each `...Step` class is called with
// an element of the kernel's first input, and one of each output.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include <lockstep/core/host_device.hpp>
#include <lockstep/optim/built_in.hpp>

#include "device/formulas/math.hpp"
#include "device/step_state.hpp"

namespace lockstep::formulas {

/// By repeated squaring, since `pow` rounds differently from one library to the next.
LOCKSTEP_HOST_DEVICE constexpr double power(double base, std::int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

/// Decides whether to apply a gradient that is a sum over `targets` targets, and how to scale it.
/// `last` is the previous step's decision.
LOCKSTEP_HOST_DEVICE inline UpdateDecision decide(const UpdateDecision& last, double sum_of_squares,
                                                  double statistics_squares, double targets,
                                                  double clip_norm) {
  // Zero times infinity is NaN.
  const double norm =
      targets > 0 ? std::sqrt(sum_of_squares + 0 * statistics_squares) / targets : 0;
  if (!(targets > 0 && std::isfinite(norm))) return {norm, 0, last.commits, false};
  const double clip = clip_norm > 0 ? std::fmin(1.0, clip_norm / (norm + 1e-6)) : 1;
  return {norm, clip / targets, last.commits + 1, true};
}

/// One step of SGD, for the weights of one segment.
class SgdStep {
 public:
  LOCKSTEP_HOST_DEVICE SgdStep(const optim::Sgd& settings, double lr,
                               const UpdateDecision& decision, bool decays)
      : scale_(static_cast<float>(decision.gradient_scale)),
        decay_(decays ? static_cast<float>(settings.weight_decay) : 0),
        momentum_(static_cast<float>(settings.momentum)),
        lr_(static_cast<float>(lr)) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight) const {
    weight -= lr_ * with_decay(gradient, weight);
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight, T& velocity) const {
    velocity = momentum_ * velocity + with_decay(gradient, weight);
    weight -= lr_ * velocity;
  }

 private:
  template <class T>
  LOCKSTEP_HOST_DEVICE T with_decay(T gradient, T weight) const {
    return scale_ * gradient + decay_ * weight;
  }

  float scale_;
  float decay_;
  float momentum_;
  float lr_;
};

/// One step of SGD with Nesterov's momentum, for the weights of one segment.
class NesterovStep {
 public:
  LOCKSTEP_HOST_DEVICE NesterovStep(const optim::Sgd& settings, double lr,
                                    const UpdateDecision& decision, bool decays)
      : scale_(static_cast<float>(decision.gradient_scale)),
        decay_(decays ? static_cast<float>(settings.weight_decay) : 0),
        momentum_(static_cast<float>(settings.momentum)),
        lr_(static_cast<float>(lr)) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight, T& velocity) const {
    gradient = scale_ * gradient + decay_ * weight;
    velocity = momentum_ * velocity + gradient;
    weight -= lr_ * (gradient + momentum_ * velocity);
  }

 private:
  float scale_;
  float decay_;
  float momentum_;
  float lr_;
};

/// Adam's running averages of the gradient and of its square.
class AdamMoments {
 public:
  template <class Settings>
  LOCKSTEP_HOST_DEVICE AdamMoments(const Settings& settings, const UpdateDecision& decision)
      : scale_(static_cast<float>(decision.gradient_scale)),
        beta1_(static_cast<float>(settings.beta1)),
        mean_gain_(static_cast<float>(1 - settings.beta1)),
        beta2_(static_cast<float>(settings.beta2)),
        square_gain_(static_cast<float>(1 - settings.beta2)),
        unbias_(static_cast<float>(1 / std::sqrt(1 - power(settings.beta2, decision.commits)))),
        epsilon_(static_cast<float>(settings.epsilon)) {}

  /// Updates both, and returns Adam's direction but for the bias correction of the mean.
  template <class T>
  LOCKSTEP_HOST_DEVICE T advance(T gradient, T& mean, T& square) const {
    gradient *= scale_;
    mean = beta1_ * mean + mean_gain_ * gradient;
    square = beta2_ * square + square_gain_ * gradient * gradient;
    return mean / (unbias_ * square_root(square) + epsilon_);
  }

 private:
  float scale_;
  float beta1_;
  float mean_gain_;
  float beta2_;
  float square_gain_;
  float unbias_;
  float epsilon_;
};

/// One step of AdamW, for the weights of one segment.
class AdamWStep {
 public:
  LOCKSTEP_HOST_DEVICE AdamWStep(const optim::AdamW& settings, double lr,
                                 const UpdateDecision& decision, bool decays)
      : moments_(settings, decision),
        shrink_(decays ? static_cast<float>(1 - lr * settings.weight_decay) : 1),
        rate_(static_cast<float>(lr / (1 - power(settings.beta1, decision.commits)))) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight, T& mean, T& square) const {
    weight = shrink_ * weight - rate_ * moments_.advance(gradient, mean, square);
  }

 private:
  AdamMoments moments_;
  float shrink_;
  float rate_;
};

/// One step of Adam with an L2 penalty, for the weights of one segment.
class AdamStep {
 public:
  LOCKSTEP_HOST_DEVICE AdamStep(const optim::AdamW& settings, double lr,
                                const UpdateDecision& decision, bool decays)
      // The gradient is scaled here, before the penalty is added to it.
      : moments_(settings, UpdateDecision{0, 1, decision.commits, true}),
        scale_(static_cast<float>(decision.gradient_scale)),
        decay_(decays ? static_cast<float>(settings.weight_decay) : 0),
        rate_(static_cast<float>(lr / (1 - power(settings.beta1, decision.commits)))) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight, T& mean, T& square) const {
    weight -= rate_ * moments_.advance(scale_ * gradient + decay_ * weight, mean, square);
  }

 private:
  AdamMoments moments_;
  float scale_;
  float decay_;
  float rate_;
};

/// The sums of squares over a whole parameter, that its trust ratio comes from.
struct Squares {
  /// This is of the summed gradient for LARS, and of the update direction for LAMB.
  double step = 0;
  double weights = 0;

  /// Whether there is a ratio other than 1.
  LOCKSTEP_HOST_DEVICE bool are_positive() const { return step != 0 && weights != 0; }
};

/// A vanishing norm can make a rate too large for a float, and infinity times 0 is a NaN.
LOCKSTEP_HOST_DEVICE inline float finite_rate(double rate) {
  return rate > FLT_MAX ? FLT_MAX : static_cast<float>(rate);
}

/// One step of LARS, for the weights of one segment.
class LarsStep {
 public:
  LOCKSTEP_HOST_DEVICE LarsStep(const optim::Lars& settings, double lr,
                                const UpdateDecision& decision, bool decays, Squares squares)
      : scale_(static_cast<float>(decision.gradient_scale)),
        decay_(decays ? static_cast<float>(settings.weight_decay) : 0),
        momentum_(static_cast<float>(settings.momentum)),
        rate_(static_cast<float>(lr)) {
    if (!(decays && squares.are_positive())) return;
    const double weights = std::sqrt(squares.weights);
    const double gradient = decision.gradient_scale * std::sqrt(squares.step);
    rate_ =
        finite_rate(lr * settings.trust * weights / (gradient + settings.weight_decay * weights));
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T gradient, T& weight, T& velocity) const {
    velocity = momentum_ * velocity + rate_ * (scale_ * gradient + decay_ * weight);
    weight -= velocity;
  }

 private:
  float scale_;
  float decay_;
  float momentum_;
  float rate_;
};

/// The first half of a step of LAMB, which turns the gradient into the direction.
class LambDirectionStep {
 public:
  LOCKSTEP_HOST_DEVICE LambDirectionStep(const optim::Lamb& settings,
                                         const UpdateDecision& decision, bool decays)
      : moments_(settings, decision),
        unbias_(static_cast<float>(1 / (1 - power(settings.beta1, decision.commits)))),
        decay_(decays ? static_cast<float>(settings.weight_decay) : 0) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T weight, T& gradient, T& mean, T& square) const {
    gradient = unbias_ * moments_.advance(gradient, mean, square) + decay_ * weight;
  }

 private:
  AdamMoments moments_;
  float unbias_;
  float decay_;
};

/// The second half, once the direction's norm is known.
class LambStep {
 public:
  LOCKSTEP_HOST_DEVICE LambStep(double lr, bool decays, Squares squares)
      : rate_(finite_rate(decays && squares.are_positive()
                              ? lr * std::sqrt(squares.weights / squares.step)
                              : lr)) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T direction, T& weight) const {
    weight -= rate_ * direction;
  }

 private:
  float rate_;
};

/// Moves a running average towards the mean of a sum over `examples` examples.
class AverageStep {
 public:
  LOCKSTEP_HOST_DEVICE AverageStep(float momentum, double examples)
      : keep_(1 - momentum), gain_(static_cast<float>(momentum / examples)) {}

  template <class T>
  LOCKSTEP_HOST_DEVICE void operator()(T sum, T& average) const {
    average = keep_ * average + gain_ * sum;
  }

 private:
  float keep_;
  float gain_;
};

/// The multiple of `step` that is nearest to `x`, or a NaN if `x` is beyond `limit`.
LOCKSTEP_HOST_DEVICE inline double on_grid(double x, double step, double limit) {
  // The doubles near this one are a step apart, so adding it rounds.
  const double shift = 0x1.8p52 * step;
  return (x + (std::fabs(x) <= limit ? shift : NAN)) - shift;
}

}  // namespace lockstep::formulas
