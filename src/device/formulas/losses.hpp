// Element-wise losses and metrics: the value for a prediction x with the target t, and its
// derivative in x.
#pragma once

#include <lockstep/core/error.hpp>
#include <lockstep/core/host_device.hpp>

#include "device/formulas/activations.hpp"
#include "device/formulas/math.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::formulas {

struct SquaredError {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T value(T x, T t) {
    return (x - t) * (x - t);
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T derivative(T x, T t) {
    return 2.0F * (x - t);
  }
};

struct AbsoluteError {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T value(T x, T t) {
    return absolute(x - t);
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T derivative(T x, T t) {
    // What is neither above nor below is 0 or a NaN.
    const T unless_above = x < t ? T{} - 1.0F : x - t;
    return x > t ? T{} + 1.0F : unless_above;
  }
};

struct BinaryCrossEntropy {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T value(T x, T t) {
    // log(1 + e) needs back what the sum rounds away, or a confident prediction would cost nothing.
    const T e = exponential(-absolute(x));
    const T sum = 1.0F + e;
    return x * (x > 0.0F ? 1.0F - t : -t) + (logarithm(sum) + (e - (sum - 1.0F)) / sum);
  }
  template <class T>
  LOCKSTEP_HOST_DEVICE static T derivative(T x, T t) {
    return Sigmoid::forward(x) - t;
  }
};

struct BinaryMatch {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T value(T x, T t) {
    return (t > 0.5F ? x > 0.0F : x <= 0.0F) ? T{} + 1.0F : T{};
  }
};

/// Returns `make(formula)`, with the type above that computes a loss that has a derivative.
template <class Make>
auto with_loss(kernels::ElementLoss loss, const Make& make) {
  switch (loss) {
    case kernels::ElementLoss::squared_error:
      return make(SquaredError{});
    case kernels::ElementLoss::absolute_error:
      return make(AbsoluteError{});
    case kernels::ElementLoss::binary_cross_entropy:
      return make(BinaryCrossEntropy{});
    case kernels::ElementLoss::binary_match:
      break;
  }
  throw Error("this metric has no gradient");
}

}  // namespace lockstep::formulas
