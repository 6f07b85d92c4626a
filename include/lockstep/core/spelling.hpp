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

/// The text with the characters that a terminal would obey spelled out, except those in `kept`.
LOCKSTEP_API std::string printable(std::string_view text, std::string_view kept = {});

}  // namespace lockstep
