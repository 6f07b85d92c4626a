// Stands in for the real header: AMX's instructions, as Intel's manual defines them.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "cpu/amx/tile.hpp"
#include "cpu/simd.hpp"

namespace lockstep::cpu::amx {

class Registers {
 public:
  static bool exist() { return true; }
  /// A test may plant one. It changes each tile that has been loaded.
  static inline void (*fault)(Tile& loaded) = nullptr;
  /// The same for the loads with a stride, which only bf16 uses.
  static inline void (*strided_fault)(Tile& loaded) = nullptr;

  template <int... R>
  void zero() const {
    ((tiles_[R] = {}), ...);
  }
  template <int R>
  void load(const Tile& from) const {
    tiles_[R] = from;
    if (fault != nullptr) fault(tiles_[R]);
  }
  template <int R>
  void load(const void* from, std::int64_t stride) const {
    Tile tile{};
    for (int row = 0; row < side; ++row) {
      std::memcpy(tile.rows[row].data(), static_cast<const char*>(from) + row * stride,
                  sizeof(tile.rows[row]));
    }
    if (strided_fault != nullptr) strided_fault(tile);
    load<R>(tile);
  }
  template <int R>
  void store(Tile& to) const {
    to = tiles_[R];
  }
  template <int C, int A, int B>
  void multiply_add() const {
    add_product(tiles_[C], tiles_[A], tiles_[B]);
  }

 private:
  using Words [[gnu::vector_size(sizeof(Floats))]] = std::uint32_t;

  [[gnu::noinline]] static void add_product(Tile& c, const Tile& a, const Tile& b) {
    const auto even = [](Floats pairs) { return Floats(Words(pairs) << 16U); };
    const auto odd = [](Floats pairs) { return Floats(Words(pairs) & 0xFFFF0000U); };
    for (int i = 0; i < side; ++i) {
      const Floats left = cpu::load(a.rows[i].data());
      Floats evens{};
      Floats odds{};
      for (int k = 0; k < side; ++k) {
        const Floats right = cpu::load(b.rows[k].data());
        evens += even(left)[k] * even(right);
        odds += odd(left)[k] * odd(right);
      }
      cpu::store(c.rows[i].data(), cpu::load(c.rows[i].data()) + (evens + odds));
    }
  }

  mutable std::array<Tile, 8> tiles_{};
};

}  // namespace lockstep::cpu::amx
