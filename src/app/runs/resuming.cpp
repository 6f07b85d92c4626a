#include "app/runs/resuming.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include <fmt/ranges.h>

#include "app/config_file.hpp"

namespace lockstep::app {
namespace {

/// Without the lines that are empty or only a comment, and without a line's outer spaces.
std::string describe_model_file(const std::string& text) {
  constexpr const char* spaces = " \t\r";
  std::istringstream lines(text);
  std::string kept = "a model file\n";
  for (std::string line; std::getline(lines, line);) {
    const std::size_t first = line.find_first_not_of(spaces);
    if (first == std::string::npos || line[first] == '#') continue;
    kept += line.substr(first, line.find_last_not_of(spaces) + 1 - first) + '\n';
  }
  return kept;
}

/// Files may move. `fit` compares what the data, the tokens and the first weights are.
bool only_finds_files(const Option& option) {
  return option.name != "model" && (option.kind() == Kind::path || option.kind() == Kind::paths);
}

std::string describe_value(const Resolved& resolved, const Option& option) {
  if (option.name == "model" && !resolved.architecture.text().empty()) {
    return describe_model_file(resolved.architecture.text());
  }
  const auto found = resolved.values.find(&option);
  return found != resolved.values.end() ? format_value(found->second) : "not given";
}

std::string quote(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("+,-./:=@_").find(letter) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

/// Rank 0's answer, on all ranks.
bool agree(Communicator& communicator, bool answer) {
  return !communicator.broadcast_text(answer ? "yes" : "").empty();
}

}  // namespace

CheckpointOptions checkpoint_options(const Settings& settings) {
  CheckpointOptions options{.keep = settings.keep_checkpoints};
  const std::string& every = settings.checkpoint_every;
  const Option& as_steps = *find_option("patience");
  const Option& as_duration = *find_option("max-time");
  if (const std::optional<Value> steps = parse(as_steps, every)) {
    options.steps = std::get<std::int64_t>(*steps);
    options.enabled = options.steps > 0;
  } else if (const std::optional<Value> duration = parse(as_duration, every)) {
    Settings parsed;
    store(as_duration, *duration, parsed);
    options.interval = parsed.max_time;
  } else {
    throw InputError(
        fmt::format("--checkpoint-every: expected a number of steps or {}, found \"{}\"",
                    describe_values(as_duration), every));
  }
  return options;
}

Monitor monitor_of(const Settings& settings) {
  const bool by_accuracy = settings.monitor == "accuracy";
  if (by_accuracy && settings.loss == "mse") {
    throw InputError("a model with --loss mse has no accuracy.\nGive --monitor loss.");
  }
  return {settings.monitor, by_accuracy, settings.patience};
}

std::vector<Setting> fixed_settings(const Resolved& resolved) {
  std::vector<Setting> settings;
  // A recipe changes many options with one. Those that were typed are more likely the cause.
  for (const bool given : {true, false}) {
    for (const Option* option : all_options()) {
      if (option->on_resume != OnResume::same || !option->applies_to(in_train) ||
          only_finds_files(*option) || resolved.given.contains(option) != given) {
        continue;
      }
      settings.push_back({.name = fmt::format("--{}", option->name),
                          .value = describe_value(resolved, *option),
                          .follows_length = option->name == "warmup-steps" && !given});
    }
  }
  return settings;
}

bool has_progress(Communicator& communicator, const Settings& settings) {
  return agree(communicator, communicator.rank() == 0 && !settings.out.empty() &&
                                 lockstep::has_progress(settings.out));
}

bool is_init_gone(Communicator& communicator, const Settings& settings) {
  std::error_code ignored;
  return agree(communicator,
               communicator.rank() == 0 && !std::filesystem::exists(settings.init, ignored));
}

std::string resume_command(const CommandLine& line, const Settings& settings,
                           const std::filesystem::path& out) {
  std::vector<std::string> words = line.words;
  if (settings.out.empty()) words.insert(words.end(), {"--out", out.string()});
  std::ranges::transform(words, words.begin(), quote);
  return fmt::to_string(fmt::join(words, " "));
}

}  // namespace lockstep::app
