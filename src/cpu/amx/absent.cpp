// For a build without AVX-512, which cuts the operands.
#include "core/fail.hpp"
#include "cpu/amx/matmul.hpp"

namespace lockstep::cpu::amx {

bool available() {
  return false;
}

bool pays(std::int64_t /*m*/, std::int64_t /*n*/, std::int64_t /*k*/) {
  return false;
}

void multiply(const Product& /*product*/, void* /*scratch*/) {
  fail("this build has no AMX");
}

}  // namespace lockstep::cpu::amx
