// GEMMs on Intel's AMX: in bf16, and in fp32, where they are at least as accurate as on vectors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "cpu/gemm/gemm.hpp"

namespace lockstep::cpu {
class Prefetcher;
}  // namespace lockstep::cpu

namespace lockstep::cpu::amx {

/// AMX computes c in pieces of this many rows and columns.
inline constexpr std::int64_t piece_side = 32;

/// Whether this build, this processor and its operating system support AMX.
bool available();

/// Whether AMX is available, and faster than the vector kernels at these sizes.
bool pays(std::int64_t m, std::int64_t n, std::int64_t k);

/// Computes a GEMM on the calling thread. No axis may be a list of offsets, each operand must have
/// a contiguous axis, and no size may be 0.
void multiply(const Gemm& gemm, void* scratch);

inline constexpr std::int64_t deepest_pairs = 2048;

/// Does what `multiply_panels` does, for a depth of at most `deepest_pairs`.
void multiply_pairs(const PairGemm& gemm, std::int64_t panel_stride,
                    std::span<Prefetcher> prefetchers);

// AMX must pass a self-check against the vector kernels before a job uses it.

/// Computes some GEMMs both ways, and describes the first that differs. AMX must be available.
std::optional<std::string> compare_with_vectors();

/// The result of that comparison, which runs once in a process. It is empty where AMX is not
/// available.
const std::optional<std::string>& fault();

/// Whether AMX is available and has no fault.
bool trusted();

}  // namespace lockstep::cpu::amx
