// The instructions of Intel's AMX. Its eight registers each hold a tile of 16 x 16 words. The
// compiler's own intrinsics would need a flag, and GCC's do not say which memory they touch.
#pragma once

#include <array>
#include <cstdint>

#include <oneapi/dnnl/dnnl.h>

#include "cpu/amx/tile.hpp"

namespace lockstep::cpu::amx {

/// Configures this thread's tile registers, and releases them at the end of its scope.
class Registers {
 public:
  /// Whether the processor has AMX. oneDNN's query also asks the operating system for permission to
  /// use it.
  static bool exist() {
    const unsigned wanted = dnnl_cpu_isa_avx512_core_amx;
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
  }

  Registers() {
    struct alignas(64) Configuration {
      std::array<std::uint8_t, 16> palette{1};
      std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
      std::array<std::uint8_t, 16> rows{side, side, side, side, side, side, side, side};
    };
    static constexpr Configuration whole_tiles;
    asm volatile("ldtilecfg %0" : : "m"(whole_tiles));
  }
  ~Registers() { asm volatile("tilerelease"); }
  Registers(const Registers&) = delete;
  Registers& operator=(const Registers&) = delete;

  template <int R, int... Others>
  void zero() const {
    asm volatile("tilezero %%tmm%c0" : : "i"(R));
    (zero<Others>(), ...);
  }
  template <int R>
  void load(const Tile& from) const {
    asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(R), "r"(&from), "r"(row_bytes), "m"(from));
  }
  /// Loads rows that are `stride` bytes apart.
  template <int R>
  void load(const void* from, std::int64_t stride) const {
    asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(R), "r"(from), "r"(stride) : "memory");
  }
  template <int R>
  void store(Tile& to) const {
    asm volatile("tilestored %%tmm%c1, (%2,%3)" : "=m"(to) : "i"(R), "r"(&to), "r"(row_bytes));
  }
  /// C(i, j) gains the products of the pairs A(i, k) and B(k, j), for all k, in fp32.
  template <int C, int A, int B>
  void multiply_add() const {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(C), "i"(A), "i"(B));
  }

 private:
  static constexpr std::int64_t row_bytes = sizeof(Tile) / side;
};

}  // namespace lockstep::cpu::amx
