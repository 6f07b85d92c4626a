#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "app/program.hpp"
#include "app/value.hpp"

namespace lockstep::app {

struct CommandLine;

/// What the first word of a command line can ask for.
struct Command {
  std::string_view name;
  Commands id;
  /// What follows the name.
  std::string_view usage;
  std::string_view help;
  void (*run)(Communicator&, const CommandLine&);
};

struct CommandLine {
  Program program;
  const Command* command = nullptr;
  /// The folder of a finished run, for the commands that use one.
  std::filesystem::path run;
  Layer options;
  /// Whether `options` has those of --config too.
  bool has_read_config = false;
  /// The answer to --help or --version, which is printed in place of running the command.
  std::string reply;
  /// As the program was started, with its own name.
  std::vector<std::string> words;
};

/// Parses the words after the program's name. The first command is the default. Throws InputError.
CommandLine parse_command_line(std::span<const Command> commands, std::vector<std::string> words,
                               const Program& program = {});

}  // namespace lockstep::app
