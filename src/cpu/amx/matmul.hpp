// The matrix product on Intel's AMX, at least as accurate as on fp32 vectors.
#pragma once

#include <cstdint>

#include "cpu/products/matmul.hpp"

namespace lockstep::cpu::amx {

/// It computes c in squares of this size.
inline constexpr std::int64_t piece_side = 32;

/// Whether this build, this processor and its operating system have it.
bool available();

/// Whether it is available, and faster than the vectors at these sizes.
bool pays(std::int64_t m, std::int64_t n, std::int64_t k);

/// On the calling thread. No axis is listed, each operand has a contiguous one, and no size is 0.
void multiply(const Product& product, void* scratch);

}  // namespace lockstep::cpu::amx
