#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/models/model_file.hpp>

#include "app/command_line.hpp"

namespace lockstep::app {

struct Resolved {
  models::Architecture architecture;
  Settings settings;
  /// Of a language model: its context, tokenizer and vocabulary.
  data::TextOptions language;
  /// The options that have a value and an effect.
  Layer values;
  /// What the user gave, on the command line or in its --config.
  Layer given;
  /// A line for each option that the user gave to no effect.
  std::vector<std::string> notices;
  /// The transform that the files beside --init added, if they added one.
  std::string pretrained_normalization;

  bool has(std::string_view name) const { return values.contains(find_option(name)); }
  bool was_given(std::string_view name) const { return given.contains(find_option(name)); }
  /// Gives an option a value that follows from others, in place of any that its rival had.
  void settle(std::string_view name, const Value& value);
};

/// The line with the options of its --config beneath its own. The file is read only once, since it
/// may be a pipe. Throws InputError.
CommandLine with_config_read(CommandLine line);

/// Lays the command line over its --config, what it inherits from a run, the recipes and the
/// defaults. Throws InputError.
Resolved resolve(const CommandLine& line, const Layer& inherited = {});

/// Throws InputError, naming the option and two ranks, unless all ranks have the same values.
void require_same_options(Communicator& communicator, const Layer& values);

}  // namespace lockstep::app
