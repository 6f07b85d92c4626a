// How many floats the widest vector of the module's instruction set holds.
#pragma once

namespace lockstep::cpu {

#if defined(__AVX512F__)
inline constexpr int lanes = 16;
#elif defined(__AVX__)
inline constexpr int lanes = 8;
#else
inline constexpr int lanes = 4;
#endif

}  // namespace lockstep::cpu
