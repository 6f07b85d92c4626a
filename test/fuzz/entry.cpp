// libFuzzer's way into one target.

#include <cstddef>

#include "fuzz/targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  lockstep::fuzz::LOCKSTEP_FUZZ_TARGET({bytes, size});
  return 0;
}
