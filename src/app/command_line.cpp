#include "app/command_line.hpp"

#include <algorithm>
#include <utility>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/ranges.h>

#include <lockstep/core/version.hpp>

#include "app/catalog.hpp"
#include "app/help.hpp"
#include "app/suggestions.hpp"

namespace lockstep::app {
namespace {

const Command& take_command(std::span<const Command> commands, std::vector<std::string>& words) {
  if (words.empty() || words.front().starts_with('-')) return commands.front();
  for (const Command& command : commands) {
    if (command.name != words.front()) continue;
    words.erase(words.begin());
    return command;
  }
  throw InputError(fmt::format("unknown command \"{}\".\nGive {}, or see --help.", words.front(),
                               fmt::join(names_of(commands), " or ")));
}

/// A shell expands a pattern into many words. They become one, with zeros between them.
std::vector<std::string> join_paths(const std::vector<std::string>& words) {
  std::vector<std::string> joined;
  bool takes_paths = false;
  bool has_path = false;
  for (const std::string& word : words) {
    if (word.starts_with('-')) {
      const std::size_t equals = word.find('=');
      const Option* const option =
          word.starts_with("--") ? find_option(word.substr(0, equals).substr(2)) : nullptr;
      takes_paths = option != nullptr && option->kind() == Kind::paths;
      has_path = equals != std::string::npos;
    } else if (takes_paths && std::exchange(has_path, true)) {
      joined.back() += '\0' + word;
      continue;
    }
    joined.push_back(word);
  }
  return joined;
}

/// CLI11 only finds each option's words. `parse` reads them, as it reads the recipes' too.
const CLI::Option* declare(CLI::App& parser, const Option& option) {
  if (option.kind() == Kind::flag) {
    return parser.add_flag(fmt::format("--{0}{{true}},--no-{0}{{false}}", option.name))
        ->take_last();
  }
  CLI::Option* const declared =
      parser.add_option(fmt::format("--{}", option.name))->type_name("value");
  if (option.kind() == Kind::texts) return declared->take_all();
  // The last one wins, so that a job script can put its caller's options after its own.
  if (option.kind() != Kind::integers) return declared->take_last();
  return declared->expected(1, -1)->allow_extra_args()->delimiter(',')->take_all();
}

Value read_value(const Option& option, const CLI::Option& given) {
  const std::string text = option.kind() == Kind::integers || option.kind() == Kind::texts
                               ? fmt::to_string(fmt::join(given.results(), ","))
                               : given.results().back();
  // Where the value was left out, CLI11 takes the next option for it. A prompt may be "-- and so".
  const bool is_option =
      text.starts_with("--") && text.size() > 2 && text[2] >= 'a' && text[2] <= 'z';
  std::optional<Value> value = is_option ? std::nullopt : parse(option, text);
  if (value) return *std::move(value);
  throw InputError(
      fmt::format("--{}: expected {}, found \"{}\"", option.name, describe_values(option), text));
}

[[noreturn]] void reject_unknown(const Command& command, const std::string& word) {
  if (!word.starts_with('-')) {
    throw InputError(fmt::format("\"{}\" belongs to no option.\nSee --help.", word));
  }
  const std::string typed = word.substr(0, word.find('='));
  std::vector<std::string> names = option_names(command.id);
  names.insert(names.end(), {"help", "version"});
  const std::optional<Suggestion> meant =
      suggest_option(typed.substr(std::min(typed.find_first_not_of('-'), typed.size())), names);
  throw InputError(fmt::format(
      "unknown option {}.\n{}", typed,
      meant ? fmt::format("Did you mean --{}?{}", meant->name, meant->remark) : "See --help."));
}

}  // namespace

CommandLine parse_command_line(std::span<const Command> commands, std::vector<std::string> words,
                               const Program& program) {
  const Command& command = take_command(commands, words);
  CommandLine line{.program = program, .command = &command};
  CLI::App parser;
  parser.allow_extras();
  const CLI::Option* const wants_version = parser.add_flag("--version");
  std::vector<std::pair<const Option*, const CLI::Option*>> declared;
  for (const Option* option : all_options())
    declared.emplace_back(option, declare(parser, *option));

  try {
    words = join_paths(words);
    std::reverse(words.begin(), words.end());
    parser.parse(words);
  } catch (const CLI::CallForHelp&) {
    return {.reply = help_text(program, commands, command)};
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}.\nSee --help.", error.what()));
  }
  if (!wants_version->empty()) return {.reply = fmt::format("Lockstep {}\n", version())};

  for (const auto& [option, given] : declared) {
    if (given->empty()) continue;
    if (!option->applies_to(command.id)) {
      throw InputError(fmt::format("--{0} does not apply to {1}.\nSee {2} {1} --help.",
                                   option->name, command.name, program.name));
    }
    line.options[option] = read_value(*option, *given);
  }
  for (const std::string& word : parser.remaining()) {
    if (!command.usage.starts_with("RUN") || !line.run.empty() || word.starts_with('-')) {
      reject_unknown(command, word);
    }
    line.run = word;
  }
  for (const auto& [option, given] : declared) {
    if (!given->empty() && line.options.contains(find_option(option->rival))) {
      throw InputError(fmt::format("--{} and --{} exclude each other.\nGive only one of them.",
                                   option->name, option->rival));
    }
  }
  return line;
}

}  // namespace lockstep::app
