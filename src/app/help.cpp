#include "app/help.hpp"

#include <fmt/ranges.h>

#include "app/catalog.hpp"

namespace lockstep::app {
namespace {

/// Each line of the text starts in the second column.
std::string row(std::string_view term, std::string_view text) {
  constexpr std::size_t column = 26;
  if (term.size() >= column) return fmt::format("  {}\n{}", term, row("", text));
  const std::size_t end = text.find('\n');
  return fmt::format("  {:{}}{}\n{}", term, column, text.substr(0, end),
                     end == std::string_view::npos ? "" : row("", text.substr(end + 1)));
}

std::string usage_of(const Option& option) {
  if (option.kind() == Kind::flag) return fmt::format("--{0}, --no-{0}", option.name);
  if (!option.argument.empty()) return fmt::format("--{} {}", option.name, option.argument);
  return fmt::format("--{} {}", option.name, fmt::join(option.choices, "|"));
}

std::string describe(const Program& program, const Option& option, const Command& command) {
  if ((command.id & in_users) != 0 && !option.help_in_use.empty())
    return std::string(option.help_in_use);
  if (option.fallback.empty()) return std::string(option.help);
  const bool is_own = option.name == "model" && !program.own_models.empty();
  return fmt::format("{} [{}]", option.help,
                     is_own ? program.own_models.front().name : option.fallback);
}

std::string describe_options(const Program& program, const Command& command) {
  std::string text;
  for (const OptionGroup& group : option_groups()) {
    std::string rows;
    for (const Option& option : group.options) {
      if (!option.applies_to(command.id)) continue;
      rows += row(usage_of(option), describe(program, option, command));
    }
    if (!rows.empty()) text += fmt::format("\n{}:\n{}", group.title, rows);
  }
  return text;
}

/// Four options to a line.
std::string as_typed(const Defaults& defaults) {
  std::string text;
  for (std::size_t index = 0; index < defaults.size(); ++index) {
    if (index > 0) text += index % 4 == 0 ? '\n' : ' ';
    text += fmt::format("--{} {}", defaults[index].first, defaults[index].second);
  }
  return text;
}

std::string as_typed(const Recipe& recipe) {
  Defaults all = recipe.general;
  all.emplace_back("optimizer", recipe.optimizer);
  all.insert(all.end(), recipe.tuning.begin(), recipe.tuning.end());
  return as_typed(all);
}

std::string describe_recipes(const Program& program) {
  std::string text;
  for (const DatasetEntry& dataset : built_in_datasets()) {
    if (dataset.defaults.empty()) continue;
    text += row(fmt::format("--data {}", dataset.name), as_typed(dataset.defaults));
  }
  for (const ModelEntry& model : program.models()) {
    text += row(fmt::format("--model {}", model.name), as_typed(model.recipe));
    if (model.fine_tuning) text += row("  with --init", as_typed(*model.fine_tuning));
  }
  for (const OptimizerEntry& optimizer : built_in_optimizers()) {
    text += row(fmt::format("--optimizer {}", optimizer.name), as_typed(optimizer.defaults));
  }
  return text;
}

std::string training_help(const Program& program, std::span<const Command> commands,
                          const Command& training) {
  std::string text = fmt::format(
      "Usage: [mpirun -np N] {} [COMMAND] [OPTIONS]\n\n"
      "Trains a neural network on any number of ranks. Options win over --config, which\n"
      "wins over the recipes at the end, which win over the defaults in [brackets].\n\n"
      "Commands:\n",
      program.name);
  for (const Command& command : commands) text += row(command.name, command.help);
  text += row("-h, --help", "Print this help, or after a command its own");
  text += row("--version", "Print the version") + describe_options(program, training) +
          "\nData sets:\n";
  for (const DatasetEntry& dataset : built_in_datasets()) text += row(dataset.name, dataset.help);
  return text + "\nRecipes, the strongest first:\n" + describe_recipes(program);
}

std::string use_help(const Program& program, const Command& command) {
  return fmt::format(
      "Usage: [mpirun -np N] {} {}{}{} [OPTIONS]\n\n{}.\n{}{}", program.name, command.name,
      command.usage.empty() ? "" : " ", command.usage, command.help,
      (command.id & in_users) != 0
          ? "RUN is the folder of a finished run. --model with --init can take its place.\n"
          : "",
      describe_options(program, command));
}

}  // namespace

std::string help_text(const Program& program, std::span<const Command> commands,
                      const Command& command) {
  return (command.id == in_train ? training_help(program, commands, command)
                                 : use_help(program, command)) +
         "\nA duration reads 90s, 15m, 2h or HH:MM:SS.\n"
         "Exit codes: 0 finished, 1 failed while running, 2 bad options or input,\n"
         "75 stopped early with a checkpoint.\n";
}

}  // namespace lockstep::app
