// The library runs on every processor, and so is compiled for the oldest. Its few hot loops that
// are not kernels are compiled again for wider vectors, and the dynamic loader picks among them.
#pragma once

namespace lockstep {

/// Calls a lambda, compiled with all that it calls for this processor's vectors. It must not throw,
/// which GCC 12 gets wrong here.
template <class Loop>
// Clang cannot both clone and flatten, and the loader picks before ThreadSanitizer has started.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx512f", "avx2", "default"), gnu::flatten]]
#endif
void with_wide_vectors(Loop loop) {
  loop();
}

}  // namespace lockstep
