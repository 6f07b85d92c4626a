// The arithmetic of batch norm and layer norm for every device. `T` is as in math.hpp.
#pragma once

#include <lockstep/core/host_device.hpp>

#include "device/formulas/activations.hpp"
#include "device/formulas/math.hpp"

namespace lockstep::formulas {

template <class T>
LOCKSTEP_HOST_DEVICE T inverse_stddev(T variance, float epsilon) {
  return 1.0F / square_root(variance + epsilon);
}

/// A channel's mean and variance, from the sums over its `count` values. With no value, both are 0.
struct ChannelStatistics {
  LOCKSTEP_HOST_DEVICE ChannelStatistics(double count, double sum, double sum_of_squares,
                                         float running_mean, float running_variance)
      : mean(count > 0 ? sum / count : 0) {
    const double spread = sum_of_squares - sum * mean;
    // Rounding can take it below 0. A NaN stays.
    const double kept = spread < 0 ? 0 : count > 1 ? spread : spread * 0;
    variance = count > 1 ? kept / count : kept;
    tracked_mean = count > 1 ? mean : running_mean;
    tracked_variance = count > 1 ? kept / (count - 1) : running_variance + kept;
  }

  double mean;
  double variance;
  /// The targets of the running statistics. With only one value, they are the running statistics
  /// themselves.
  double tracked_mean;
  double tracked_variance;
};

/// Batch norm of one channel. The backward kernels find the ReLU's mask by calling it again, so it
/// must round alike everywhere.
template <class T>
struct Normalize {
  LOCKSTEP_HOST_DEVICE static Normalize from(T mean, T variance, T weight, T bias, float epsilon) {
    return {mean, weight * inverse_stddev(variance, epsilon), bias};
  }

  /// Folding the mean into the bias would save a subtraction, and cancel where the mean is large.
  LOCKSTEP_HOST_DEVICE T operator()(T x) const { return multiply_add(x - mean, scale, bias); }

  /// The gradient of the result, given that of what follows it.
  template <bool relu>
  LOCKSTEP_HOST_DEVICE T gradient(T dy, T x) const {
    return relu ? Relu::backward(dy, (*this)(x)) : dy;
  }

  T mean;
  T scale;
  T bias;
};

/// dx = scale (dy - mean(dy) - normalized x * mean(dy * normalized x)), for one channel.
template <class T>
struct NormalizeBackward {
  /// Both means are 0 if the statistics were constants.
  LOCKSTEP_HOST_DEVICE static NormalizeBackward from(Normalize<T> forward, T inverse_stddev,
                                                     T mean_dy, T mean_product) {
    return {forward, forward.scale * inverse_stddev * mean_product, forward.scale * mean_dy};
  }

  template <bool relu>
  LOCKSTEP_HOST_DEVICE T dx(T dy, T x) const {
    return forward.scale * forward.template gradient<relu>(dy, x) -
           ((x - forward.mean) * slope + offset);
  }

  Normalize<T> forward;
  T slope;
  T offset;
};

/// Layer norm's statistics of one row.
struct RowStatistics {
  template <class T>
  LOCKSTEP_HOST_DEVICE T normalized(T x) const {
    return (x - mean) * inverse_stddev;
  }

  /// `g` is dy times the weight. The means are the row's: of g, and of g times the normalized x.
  template <class T>
  LOCKSTEP_HOST_DEVICE T dx(T g, T x, float mean_g, float mean_product) const {
    return (g - mean_g - normalized(x) * mean_product) * inverse_stddev;
  }

  float mean;
  float inverse_stddev;
};

}  // namespace lockstep::formulas
