// The entry point of a CPU module.
#include "device/module.hpp"

#include <cstdlib>

#include <fmt/core.h>
#include <oneapi/dnnl/dnnl.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "cpu/amx/gemm.hpp"
#include "cpu/bf16.hpp"
#include "cpu/cpu_device.hpp"

namespace lockstep {
namespace {

/// The user's own limit on oneDNN, which also decides whether our kernels use AMX.
std::string_view limit_in_environment() {
  const char* const limit = std::getenv("ONEDNN_MAX_CPU_ISA");  // NOLINT(concurrency-mt-unsafe)
  return limit != nullptr ? limit : "";
}

/// It asks the processor, since oneDNN takes no limit once it has been asked.
std::string extensions() {
  std::string found(limit_in_environment());
#if defined(__x86_64__)
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
  };
  const auto read = [](unsigned number, unsigned subleaf) {
    Leaf leaf;
    const int exists = __get_cpuid_count(number, subleaf, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
    return exists != 0 ? leaf : Leaf{};
  };
  const Leaf features = read(7, 0);
  // The last masks are AVX512-VNNI, then AMX-BF16 with AVX512-FP16, then AVX-VNNI with AVX512-BF16.
  found += fmt::format(" {:x} {:x} {:x} {:x} {:x}", read(1, 0).c & bit_AVX,
                       features.b & (bit_AVX2 | bit_AVX512F), features.c & 1U << 11U,
                       features.d & 3U << 22U, read(7, 1).a & 3U << 4U);
#endif
  return found;
}

/// On Intel's processors AVX512-BF16 has half the speed of fp32, so only AMX counts there.
bool has_bf16() {
#if defined(__AVX512F__)
  const unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
  const bool is_allowed = (dnnl_get_effective_cpu_isa() & wanted) == wanted;
  return cpu::amx::trusted() ||
         (is_allowed && cpu::isa::has_bf16() && __builtin_cpu_is("amd") != 0);
#else
  return false;
#endif
}

void forgo_extensions() {
#if defined(__AVX512F__)
  constexpr dnnl_cpu_isa_t own = dnnl_cpu_isa_avx512_core;
#elif defined(__AVX2__)
  constexpr dnnl_cpu_isa_t own = dnnl_cpu_isa_avx2;
#else
  constexpr dnnl_cpu_isa_t own = dnnl_cpu_isa_sse41;
#endif
  // It fails once oneDNN is in use. Ranks compare `library_instructions` afterwards, and so notice.
  if (limit_in_environment().empty()) static_cast<void>(dnnl_set_max_cpu_isa(own));
}

}  // namespace

constinit const CpuModule lockstep_cpu_module{
    .make_device = cpu::make_device,
    .has_bf16 = has_bf16,
    .amx_fault = [] { return cpu::amx::fault(); },
    .library_instructions = []() -> int { return dnnl_get_effective_cpu_isa(); },
    .extensions = extensions,
    .forgo_extensions = forgo_extensions,
};

}  // namespace lockstep
