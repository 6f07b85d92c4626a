// The library runs on every processor, and so is compiled for the oldest. Its few hot loops that
// are not kernels are compiled again for wider vectors, and the dynamic loader picks among them.
#pragma once

/// Marks the definition of such a function. It must not throw, which GCC 12 gets wrong. The choice
/// comes before ThreadSanitizer has started, and Clang cannot both clone and flatten.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LOCKSTEP_VECTOR_CLONES [[gnu::target_clones("avx512f", "avx2", "default"), gnu::flatten]]
#else
#define LOCKSTEP_VECTOR_CLONES
#endif
