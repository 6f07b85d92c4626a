#pragma once

#include <string>

namespace lockstep {

/// Tells builds apart: that of the program, which may have kernels of its own, and the library's.
std::string build_id();

}  // namespace lockstep
