#pragma once

#include <span>
#include <string>

#include "app/command_line.hpp"

namespace lockstep::app {

/// What --help prints for one of the commands: its options with their defaults, and for training
/// also the other commands, the data sets and the recipes.
std::string help_text(const Program& program, std::span<const Command> commands,
                      const Command& command);

}  // namespace lockstep::app
