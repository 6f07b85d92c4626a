// Ends the program with a message if it was built for instructions that this processor lacks.
//
// It must come before all other code: the linker may have taken any inline function, also the
// standard library's, from a file that uses those instructions. So it runs as the first
// constructor, and calls only the C library.
// Its checking wrappers are built for the newer processor, and could not be inlined here.
#undef _FORTIFY_SOURCE

#include <cstdio>

#include <unistd.h>

// NOLINTBEGIN(*-macro-usage,*-vararg,*-avoid-c-arrays,*-pointer-decay)
#define LOCKSTEP_SPELLING(macro) #macro
/// The compiler defines a feature's macro as 1, and any other name is spelt with underscores.
#define LOCKSTEP_REQUIRE(macro, feature) \
  if (LOCKSTEP_SPELLING(macro)[0] == '1' && !__builtin_cpu_supports(feature)) missing = feature

namespace {

#if defined(__x86_64__)
[[gnu::constructor(101), gnu::target("arch=x86-64")]] void require_instructions() {
  __builtin_cpu_init();
  const char* missing = nullptr;
  LOCKSTEP_REQUIRE(__XOP__, "xop");
  LOCKSTEP_REQUIRE(__FMA4__, "fma4");
  LOCKSTEP_REQUIRE(__SSE4A__, "sse4a");
  LOCKSTEP_REQUIRE(__GFNI__, "gfni");
  LOCKSTEP_REQUIRE(__AVX512BF16__, "avx512bf16");
  LOCKSTEP_REQUIRE(__AVX512VNNI__, "avx512vnni");
  LOCKSTEP_REQUIRE(__AVX512BITALG__, "avx512bitalg");
  LOCKSTEP_REQUIRE(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
  LOCKSTEP_REQUIRE(__AVX512VBMI2__, "avx512vbmi2");
  LOCKSTEP_REQUIRE(__AVX512VBMI__, "avx512vbmi");
  LOCKSTEP_REQUIRE(__AVX512DQ__, "avx512dq");
  LOCKSTEP_REQUIRE(__AVX512BW__, "avx512bw");
  LOCKSTEP_REQUIRE(__AVX512VL__, "avx512vl");
  LOCKSTEP_REQUIRE(__AVX512F__, "avx512f");
  LOCKSTEP_REQUIRE(__BMI2__, "bmi2");
  LOCKSTEP_REQUIRE(__BMI__, "bmi");
  LOCKSTEP_REQUIRE(__FMA__, "fma");
  LOCKSTEP_REQUIRE(__AVX2__, "avx2");
  LOCKSTEP_REQUIRE(__AVX__, "avx");
  LOCKSTEP_REQUIRE(__SSE4_2__, "sse4.2");
  if (missing == nullptr) return;

  char host[256] = "";
  const bool named = gethostname(host, sizeof(host) - 1) == 0;
  dprintf(STDERR_FILENO,
          "lockstep: this program was built for a processor with %s, which %s lacks.\n"
          "          Build it there, or for the oldest node: meson configure -Dcpu_arch=x86-64-v3 "
          "build\n",
          missing, named ? host : "this host");
  _exit(2);
}
#endif

}  // namespace
// NOLINTEND(*-macro-usage,*-vararg,*-avoid-c-arrays,*-pointer-decay)
