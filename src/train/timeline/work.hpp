// How much an operation must compute and move, whatever its kernel really does.
#pragma once

#include <lockstep/graph/operation.hpp>

namespace lockstep {

struct Work {
  /// Two for each multiply-add of a product, a direct convolution or attention. 0 for all else.
  double flops = 0;
  /// Each input read once, and each output written once.
  double bytes = 0;
};

Work work_of(const Operation& operation, const Operands& operands);

}  // namespace lockstep
