// Activations and dropout. They let a NaN in their argument through. `backward` takes the argument
// x or the result y, as its parameter is named. The polynomials are minimax fits of the relative
// error.
#pragma once

#include <lockstep/core/host_device.hpp>

#include "device/formulas/math.hpp"

namespace lockstep::formulas {

struct Relu {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    return x < 0.0F ? T{} : x;
  }
  /// As in PyTorch, a unit that is off gets 0 whatever dy is, which sqrt(relu(x)) needs.
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T y) {
    return y > 0.0F ? dy : forward(y);
  }
};

struct Sigmoid {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    return 1.0F / (1.0F + exponential(-x));
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T y) {
    return dy * (y * (1.0F - y));
  }
};

struct Tanh {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    const T size = absolute(x);
    const T e = exponential(-2.0F * size);
    const T far = (x < 0.0F ? e - 1.0F : 1.0F - e) / (1.0F + e);
    // Near 0, 1 - e cancels.
    const T near =
        x * polynomial(x * x, 1.0F, -0.333331436F, 0.13325879F, -0.0530454405F, 0.0172413606F);
    return size < 0.5F ? near : far;
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T y) {
    return dy * ((1.0F - y) * (1.0F + y));
  }
};

/// The derivative of x sigmoid(u), where u is a function of x and `stretch` is x times the
/// derivative of u.
template <class T>
LOCKSTEP_HOST_DEVICE T gated_derivative(T u, T stretch) {
  // Both sigmoid(u) and 1 - sigmoid(u), with no overflow and no cancelling.
  const T e = exponential(-absolute(u));
  const T larger = 1.0F / (1.0F + e);
  const T smaller = e * larger;
  return (u < 0.0F ? smaller : larger) + stretch * (smaller * larger);
}

struct Silu {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    return x / (1.0F + exponential(-x));
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T x) {
    return dy * gated_derivative(x, x);
  }
};

/// x (1 + tanh(u / 2)) / 2, which is x sigmoid(u), with u = sqrt(8 / pi) (x + 0.044715 x^3).
class GeluTanh {
 public:
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    return x / (1.0F + exponential(x * polynomial(x * x, -linear, -cubic)));
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T x) {
    // Further out the derivative is 0 or 1, but the cube may overflow.
    x = clamp(x, -12, 12);
    return dy * gated_derivative(x * polynomial(x * x, linear, cubic),
                                 x * polynomial(x * x, linear, 3 * cubic));
  }

 private:
  static constexpr float linear = 1.59576912F;
  static constexpr float cubic = 0.0713548163F;
};

/// x times the probability that a standard normal variable is below x.
struct Gelu {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T forward(T x) {
    return x * probability(x, bell(x));
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T backward(T dy, T x) {
    constexpr float peak_density = 0.39894228F;
    const T height = bell(x);
    return dy * (probability(x, height) + peak_density * x * height);
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE static T bell(T x) {
    return exponential(-0.5F * x * x);
  }
  /// The tail is fitted as a multiple of the bell's height, within 2e-7 however thin it gets.
  template <class T>
  LOCKSTEP_HOST_DEVICE static T probability(T x, T height) {
    const T t = 1.0F / (1.0F + 0.3125F * absolute(x));
    const T tail = height * t *
                   polynomial(t, 0.124665618F, 0.12485598F, 0.10995122F, 0.10453321F,
                              -0.00296863052F, 0.138753861F, -0.134915695F, 0.0351245366F);
    return x < 0.0F ? tail : 1.0F - tail;
  }
};

class Dropout {
 public:
  LOCKSTEP_HOST_DEVICE explicit Dropout(float probability)
      : probability_(probability), scale_(probability < 1 ? 1 / (1 - probability) : 0) {}

  /// `uniform` is the element's random number.
  template <class T>
  LOCKSTEP_HOST_DEVICE T operator()(T x, T uniform) const {
    return x * (uniform < probability_ ? T{} : T{} + scale_);
  }

 private:
  float probability_;
  float scale_;
};

}  // namespace lockstep::formulas
