// What all commands keep to when they write.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "app/settings.hpp"

namespace lockstep::app {

/// Throws InputError if `output`, which `option` gave, is by any path or link a file that the
/// settings or `other_inputs` name. Those may be files, folders and patterns.
void refuse_to_replace_input(std::string_view option, const std::filesystem::path& output,
                             const Settings& settings,
                             const std::vector<std::filesystem::path>& other_inputs = {});

/// Writes to stdout at once. Throws if this text, or any before it, could not be written.
void print_result(std::string_view text);

}  // namespace lockstep::app
