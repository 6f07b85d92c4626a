#pragma once

#include <array>

namespace lockstep::cpu::amx {

inline constexpr int side = 16;

/// What a register holds. A word is a float, or two bf16 values.
struct alignas(64) Tile {
  std::array<std::array<float, side>, side> rows;
};

}  // namespace lockstep::cpu::amx
