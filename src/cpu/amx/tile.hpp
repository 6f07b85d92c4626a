#pragma once

#include <array>

namespace lockstep::cpu::amx {

inline constexpr int side = 16;

/// The content of a tile register. A 32-bit word is a float, or two bf16 values.
struct alignas(64) Tile {
  std::array<std::array<float, side>, side> rows;
};

}  // namespace lockstep::cpu::amx
