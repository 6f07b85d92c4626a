#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::app {

struct Suggestion {
  /// Of an option, without the dashes.
  std::string name;
  /// A space and a sentence on how it differs from what was typed, or nothing.
  std::string_view remark;
};

/// The one of `names` that `typed` stands for, as a misspelling or as another framework's name.
std::optional<Suggestion> suggest_option(std::string_view typed,
                                         std::span<const std::string> names);

}  // namespace lockstep::app
