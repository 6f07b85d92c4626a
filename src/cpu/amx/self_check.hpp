// AMX has to compute some products as the vectors do, before it is given any of a job's.
#pragma once

#include <optional>
#include <string>

namespace lockstep::cpu::amx {

/// Computes those products both ways, and describes the first that differs. AMX must be available.
std::optional<std::string> compare_with_vectors();

/// What that found when this process first asked. Nothing where AMX is not available.
const std::optional<std::string>& fault();

/// Whether AMX is available and has no fault.
bool trusted();

}  // namespace lockstep::cpu::amx
