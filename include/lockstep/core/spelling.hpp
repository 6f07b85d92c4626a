#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// The name that `typed` most likely stands for, if any comes close.
LOCKSTEP_API std::optional<std::string> closest(std::string_view typed,
                                                std::span<const std::string> names);

}  // namespace lockstep
