// Stands in for the AMX GEMM in a build without AVX-512, which its packing needs.
#include "core/fail.hpp"
#include "cpu/amx/gemm.hpp"

namespace lockstep::cpu::amx {

bool available() {
  return false;
}

bool pays(std::int64_t /*m*/, std::int64_t /*n*/, std::int64_t /*k*/) {
  return false;
}

void multiply(const Gemm& /*gemm*/, void* /*scratch*/) {
  fail("this build has no AMX");
}

void multiply_pairs(const PairGemm& /*gemm*/, std::int64_t /*panel_stride*/,
                    std::span<Prefetcher> /*prefetchers*/) {
  fail("this build has no AMX");
}

}  // namespace lockstep::cpu::amx
