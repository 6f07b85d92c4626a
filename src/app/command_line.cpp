// The parser of the command line. It only finds the words of each option: value.cpp reads them, as
// it reads those of recipes and config files, so that all three take the same values.
#include "app/command_line.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>
#include <utility>

#include <fmt/ranges.h>

#include <lockstep/core/version.hpp>

#include "core/fail.hpp"
#include "io/stores.hpp"

namespace lockstep::app {
namespace {

const Command& take_command(std::span<const Command> commands, std::vector<std::string>& words) {
  if (words.empty() || words.front().starts_with('-')) return commands.front();
  for (const Command& command : commands) {
    if (command.name != words.front()) continue;
    words.erase(words.begin());
    return command;
  }
  reject("unknown command \"{}\".\nGive {}, or see --help.", word_without_secrets(words.front()),
         fmt::join(names_of(commands), " or "));
}

/// The words of a command line, sorted by the option that they belong to.
struct SortedWords {
  /// The text of each option that was given, as `parse` reads it.
  std::map<const Option*, std::string> texts;
  /// The words that belong to no option, such as RUN.
  std::vector<std::string> others;
};

/// Whether a word goes on with the value before it, as when a shell has expanded a pattern.
bool continues_list(Kind kind, const std::string& word) {
  if (!word.starts_with('-')) return kind == Kind::paths || kind == Kind::integers;
  return kind == Kind::integers && std::isdigit(static_cast<unsigned char>(word[1])) != 0;
}

/// Returns 3,5 for a list of numbers that is typed with brackets or spare commas, such as [3,,5].
std::string tidy_numbers(std::string list) {
  std::erase_if(list, [](char letter) { return letter == '[' || letter == ']'; });
  std::istringstream numbers(std::exchange(list, ""));
  for (std::string number; std::getline(numbers, number, ',');) {
    if (!number.empty()) list += (list.empty() ? "" : ",") + number;
  }
  return list;
}

SortedWords sort_words(const std::vector<std::string>& words) {
  SortedWords sorted;
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    const std::size_t equals = word.find('=');
    const std::string name = word.starts_with("--") ? word.substr(2, equals - 2) : "";
    const Option* const negated = find_negated_flag(name);
    const Option* const option = negated != nullptr ? negated : find_option(name);
    if (option == nullptr) {
      sorted.others.push_back(word);
      continue;
    }
    const Kind kind = option->kind();
    std::string value = equals != std::string::npos ? word.substr(equals + 1) : "true";
    if (equals == std::string::npos && kind != Kind::flag) {
      if (next == words.end()) reject("{}: 1 required value missing.\nSee --help.", word);
      value = *next++;
    }
    if (negated != nullptr && parse(*option, value)) value = value == "true" ? "false" : "true";
    for (; next != words.end() && continues_list(kind, *next); ++next) {
      value += (kind == Kind::paths ? '\0' : ',') + *next;
    }
    // Lists of names and of numbers grow when their option is repeated. Of any other option the
    // last value wins, so that a job script can put its caller's options after its own.
    std::string& text = sorted.texts[option];
    if ((kind == Kind::texts || kind == Kind::integers) && !text.empty())
      value = text + ',' + value;
    text = kind == Kind::integers ? tidy_numbers(value) : value;
  }
  return sorted;
}

Value read_value(const Option& option, const std::string& text) {
  // If the user left the value out, the next option was taken for it. A prompt may be "-- and so".
  const bool is_option =
      text.starts_with("--") && text.size() > 2 && text[2] >= 'a' && text[2] <= 'z';
  std::optional<Value> value = is_option ? std::nullopt : parse(option, text);
  if (value) return with_safe_urls(option, *std::move(value));
  reject("--{}: expected {}, found \"{}\"", option.name, describe_values(option),
         word_without_secrets(text));
}

[[noreturn]] void reject_unknown(const Command& command, const std::string& word) {
  if (!word.starts_with('-')) {
    reject("\"{}\" belongs to no option.\nSee --help.", word_without_secrets(word));
  }
  const std::string typed = word.substr(0, word.find('='));
  const std::optional<Suggestion> meant =
      suggest_option(typed.substr(std::min(typed.find_first_not_of('-'), typed.size())), command.id,
                     {"help", "version"});
  reject("unknown option {}.\n{}", typed,
         meant ? fmt::format("Did you mean --{}?{}", meant->name, meant->remark) : "See --help.");
}

}  // namespace

std::string word_without_secrets(const std::string& word) {
  const std::size_t value = word.starts_with("--") ? word.find('=') + 1 : 0;
  return word.substr(0, value) + io::without_secrets(word.substr(value)).string();
}

CommandLine parse_command_line(std::span<const Command> commands, std::vector<std::string> words,
                               const Program& program) {
  const Command& command = take_command(commands, words);
  const SortedWords sorted = sort_words(words);
  const auto asks = [&](std::string_view word) {
    return std::ranges::count(sorted.others, word) > 0;
  };
  if (asks("--help") || asks("-h")) return {.reply = help_text(program, commands, command)};
  if (asks("--version")) return {.reply = fmt::format("Lockstep {}\n", version())};

  CommandLine line{.program = program, .command = &command};
  for (const Option* option : all_options()) {
    if (!sorted.texts.contains(option)) continue;
    if (!option->applies_to(command.id)) {
      reject("--{0} does not apply to {1}.\nSee {2} {1} --help.", option->name, command.name,
             program.name);
    }
    line.options[option] = read_value(*option, sorted.texts.at(option));
  }
  for (const std::string& word : sorted.others) {
    if (!command.usage.starts_with("RUN") || !line.run.empty() || word.starts_with('-')) {
      reject_unknown(command, word);
    }
    if (io::is_url(word)) reject("a run is read from a disk, and not from a URL.\nCopy it there.");
    line.run = word;
  }
  for (const Option* option : all_options()) {
    if (line.options.contains(option) && line.options.has(option->excludes)) {
      reject("--{} and --{} exclude each other.\nGive only one of them.", option->name,
             option->excludes);
    }
  }
  return line;
}

}  // namespace lockstep::app
