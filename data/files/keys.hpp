#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep::data {

/// The two parts of an example that --input-key and --label-key name.
enum class Key : bool { input, label };

/// Refuses `names`, which are features, members or arrays as `noun` says, for not having `given`
/// or, if nothing was given, for not showing which one is meant. It lists them.
[[noreturn]] void reject_keys(Key key, std::string_view given, std::string_view noun,
                              std::span<const std::string> names);

}  // namespace lockstep::data
