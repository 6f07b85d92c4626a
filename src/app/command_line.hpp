// From the words of a command line to a command and its options, and the help that goes with them.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "app/catalog.hpp"
#include "app/value.hpp"

namespace lockstep::app {

struct CommandLine;

/// What the first word of a command line can ask for.
struct Command {
  std::string_view name;
  Commands id;
  /// The arguments that --help shows after the name.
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
  /// The rank, alpha and targets in a folder of PEFT's that --init names, once it has been read.
  Layer adapters = {};
  /// The answer to --help or --version, which is printed in place of running the command.
  std::string reply;
  /// The words with which the program was started, its own name included.
  std::vector<std::string> words;
  /// If `run_command` was called, the result goes here and not to stdout.
  Reply* caller = nullptr;
};

/// Parses the words after the program's name. The first command is the default. Throws InputError.
CommandLine parse_command_line(std::span<const Command> commands, std::vector<std::string> words,
                               const Program& program = {});

/// Returns what --help prints for a command: its options with their defaults, and for training also
/// the other commands, the data sets and the recipes.
std::string help_text(const Program& program, std::span<const Command> commands,
                      const Command& command);

struct Suggestion {
  /// The name of an option, without the dashes.
  std::string name;
  /// A space and a sentence on how the option differs from what was typed, or nothing.
  std::string_view remark;
};

/// Finds the command's option that `typed` stands for, as a misspelling or as another framework's
/// name. The words in `others` are candidates too.
std::optional<Suggestion> suggest_option(std::string_view typed, Commands command,
                                         const std::vector<std::string>& others = {});

/// Returns a word of a command line as a message may show it: without the query of a URL.
std::string word_without_secrets(const std::string& word);

}  // namespace lockstep::app
