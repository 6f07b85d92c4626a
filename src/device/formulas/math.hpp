// The basic functions of this folder's formulas, which are the element-wise arithmetic of every
// device, written once. `T` is a float, or a CPU's vector of floats, on which `?:` chooses lane by
// lane.
#pragma once

#include <cmath>

#include <lockstep/core/host_device.hpp>

namespace lockstep::formulas {

// A device specializes these eight for its vector type.

/// Correctly rounded.
template <class T>
LOCKSTEP_HOST_DEVICE T square_root(T x) {
  return std::sqrt(x);
}

/// a * b + c, rounded alike in every caller. A compiler may fuse the plain expression in some only.
template <class T>
LOCKSTEP_HOST_DEVICE T multiply_add(T a, T b, T c) {
  return std::fma(a, b, c);
}

template <class T>
LOCKSTEP_HOST_DEVICE T exponential(T x) {
  return std::exp(x);
}

template <class T>
LOCKSTEP_HOST_DEVICE T logarithm(T x) {
  return std::log(x);
}

template <class T>
LOCKSTEP_HOST_DEVICE T sine(T x) {
  return std::sin(x);
}

template <class T>
LOCKSTEP_HOST_DEVICE T cosine(T x) {
  return std::cos(x);
}

template <class T>
LOCKSTEP_HOST_DEVICE T absolute(T x) {
  return std::fabs(x);
}

/// A NaN stays one.
template <class T>
LOCKSTEP_HOST_DEVICE T clamp(T x, float low, float high) {
  const T raised = x < low ? T{} + low : x;
  return raised > high ? T{} + high : raised;
}

/// The coefficients begin with the constant one.
template <class T, class... Higher>
LOCKSTEP_HOST_DEVICE T polynomial(T x, float lowest, float next, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest + x * next;
  } else {
    return lowest + x * polynomial(x, next, higher...);
  }
}

}  // namespace lockstep::formulas
