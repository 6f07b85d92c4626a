// The instructions of a Map, in float64.
#pragma once

#include "device/reference.hpp"

namespace lockstep::test::reference {

/// An instruction on floats, for each element of `a` and `b`. One that takes one argument ignores
/// `b`.
Expected on_floats(kernels::Opcode opcode, const Tensor& a, const Tensor& b);

/// The same for one on integers.
Expected on_integers(kernels::Opcode opcode, const Tensor& a, const Tensor& b);

}  // namespace lockstep::test::reference
