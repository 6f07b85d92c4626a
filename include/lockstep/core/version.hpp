#pragma once

#include <string_view>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// The library's version, as "major.minor.patch".
LOCKSTEP_API std::string_view version();

}  // namespace lockstep
