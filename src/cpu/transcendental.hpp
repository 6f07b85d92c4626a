// The logarithm, sine and cosine of a vector, which are Eigen's. They have this header to
// themselves because Eigen is slow to compile.
#pragma once

// First, since it includes the compiler's intrinsics with a false warning turned off.
#include "cpu/intrinsics.hpp"

// The rest
#include <Eigen/Core>

namespace lockstep::cpu {

using Packet = Eigen::internal::packet_traits<float>::type;
static_assert(sizeof(Packet) == sizeof(Floats));

inline Floats log(Floats x) {
  return Eigen::internal::plog(Packet(x));
}

}  // namespace lockstep::cpu

template <>
inline lockstep::cpu::Floats lockstep::formulas::logarithm(cpu::Floats x) {
  return cpu::log(x);
}

template <>
inline lockstep::cpu::Floats lockstep::formulas::sine(cpu::Floats x) {
  return Eigen::internal::psin(cpu::Packet(x));
}

template <>
inline lockstep::cpu::Floats lockstep::formulas::cosine(cpu::Floats x) {
  return Eigen::internal::pcos(cpu::Packet(x));
}
