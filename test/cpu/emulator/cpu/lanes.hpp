// Stands in for the real header: AVX-512's width on any processor.
#pragma once

namespace lockstep::cpu {

inline constexpr int lanes = 16;

}  // namespace lockstep::cpu
