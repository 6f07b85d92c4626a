// AMX's check of itself, on emulated instructions with planted faults.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "cpu/amx/gemm.hpp"
#include "cpu/amx/registers.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using cpu::amx::Registers;
using cpu::amx::Tile;

std::string found_with(void (*fault)(Tile& loaded)) {
  Registers::fault = fault;
  const auto found = cpu::amx::compare_with_vectors();
  Registers::fault = nullptr;
  return found.value_or("");
}

/// Of the numbers that the check draws, only the lowest bf16 parts are this small throughout a
/// tile.
void lose_low_parts(Tile& tile) {
  for (const auto& row : tile.rows) {
    if (std::ranges::any_of(row, [](float pair) { return std::abs(pair) > 0x1p-15F; })) return;
  }
  tile = {};
}

}  // namespace

TEST_CASE("Sound instructions pass AMX's check", "[amx]") {
  CHECK(found_with(nullptr) == "");
  CHECK(cpu::amx::trusted());
}

TEST_CASE("AMX's check finds wrong rows, lost precision and NaNs", "[amx]") {
  const auto differs = mentions("on AMX differs from the vector kernels'");
  CHECK_THAT(found_with([](Tile& tile) { std::swap(tile.rows[14], tile.rows[15]); }), differs);
  CHECK_THAT(found_with(lose_low_parts), differs);
  CHECK_THAT(
      found_with([](Tile& tile) { tile.rows[3][5] = std::numeric_limits<float>::quiet_NaN(); }),
      differs);
}

TEST_CASE("AMX's check finds a fault that only bf16 has", "[amx]") {
  Registers::strided_fault = [](Tile& tile) { std::swap(tile.rows[14], tile.rows[15]); };
  const auto found = cpu::amx::compare_with_vectors();
  Registers::strided_fault = nullptr;
  CHECK_THAT(found.value_or(""), mentions("in bf16 on AMX differs"));
}

}  // namespace lockstep::test
