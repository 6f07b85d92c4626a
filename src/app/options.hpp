// Each option is declared once. The command line, --help, config files, the comparison between
// ranks and the check of a resumed run all follow from that declaration.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "app/settings.hpp"

namespace lockstep::app {

/// The type of an option's value. The order is that of `Option::Field`.
enum class Kind : std::uint8_t { flag, integer, real, text, path, parsed, integers, texts, paths };

/// Bits that make up a set of commands.
enum Commands : std::uint8_t {
  in_train = 1,
  in_eval = 2,
  in_predict = 4,
  in_generate = 8,
  in_data = 16,
  in_doctor = 32,
  in_stop = 64,
  in_export = 128,
  /// The commands that read a data set.
  in_readers = in_train | in_eval | in_predict | in_data,
  /// The commands that launch a job.
  in_all = in_readers | in_generate | in_doctor,
  /// The commands that use a trained model.
  in_inference = in_eval | in_predict | in_generate,
};

/// The range of the numbers that an option takes.
struct Bounds {
  double least = 0;
  double most = 1e12;
  bool excludes_most = false;
};

inline constexpr Bounds below_one{.most = 1, .excludes_most = true};

/// Turns an option's text into a member of `Settings` that has another type, such as an enum.
struct Parser {
  /// Returns false for a text that the option does not take.
  std::function<bool(std::string_view text, Settings&)> store;
  /// The texts that it takes, as alternatives. Messages join them with "or".
  std::vector<std::string_view> expected;
};

/// Makes the parser of an enum, from entries that have a `name` and a `value`.
template <class T, class Table = std::vector<Named<T>>>
Parser one_of(T Settings::*member, const Table& table) {
  Parser parser{[member, table](std::string_view text, Settings& settings) {
    const auto found = std::ranges::find(table, text, &Table::value_type::name);
    if (found != table.end()) settings.*member = found->value;
    return found != table.end();
  }};
  for (const auto& entry : table) parser.expected.push_back(entry.name);
  return parser;
}

/// Says when an option has an effect.
struct Condition {
  bool (*holds)(const Settings&) = nullptr;
  /// Completes the sentence "--NAME has no effect without ...".
  std::string_view wording;
};

/// Says whether ranks must agree on an option, and whether config.toml keeps it.
enum class Scope : std::uint8_t {
  /// All ranks must be given the same value.
  job,
  /// Ranks may differ. Rank 0's value is saved.
  rank,
  /// Ranks may differ. It is not saved, since a repeat of the run must not inherit it.
  launch,
};

/// Says whether an option may change when a run resumes.
enum class OnResume : std::uint8_t {
  same,
  /// It may change, or `fit` itself compares what it leads to, such as the examples or the length.
  free,
  /// It must stay the same, except that its default follows the length of an extended run.
  follows_length,
};

/// Bits for what else an option is, to the code that treats several options alike.
enum Roles : std::uint8_t {
  /// The recipe of a program's own model may set it.
  in_recipes = 1,
  /// A recipe's value for it is dropped when the user chooses another optimizer.
  tunes_optimizer = 2,
  /// A trained run has its own value, so the option cannot be given with RUN.
  defines_model = 4,
  /// It says what to train, or on what. A resume with no such option reads the run's config.toml.
  names_input = 8,
  /// It says how to read data, so `eval` takes it from a run to open that run's validation set.
  reads_data = 16,
  /// Its path may be the URL of a store.
  takes_url = 32,
};

struct Option {
  using Field = std::variant<bool Settings::*, std::int64_t Settings::*, double Settings::*,
                             std::string Settings::*, std::filesystem::path Settings::*, Parser,
                             std::vector<std::int64_t> Settings::*,
                             std::vector<std::string> Settings::*, data::Paths Settings::*>;

  /// The name without its leading dashes. A flag can also be given as "no-NAME".
  std::string_view name;
  /// Where the value goes. Its type gives the option's kind.
  Field field;
  /// What --help calls the value. Without it, --help lists the parser's alternatives.
  std::string_view argument;
  std::string_view help;
  /// The default, as it would be typed. It applies if neither the user nor a recipe gives a value.
  std::string_view fallback;
  /// What eval, predict and generate show in place of `help` and the default.
  std::string_view inference_help;
  Bounds bounds;
  /// The built-in names that a path option takes besides files.
  std::vector<std::string> built_in;
  /// An option that cannot be given with this one. Each of the two names the other.
  std::string_view excludes;
  Condition condition;
  Scope scope = Scope::job;
  /// The commands that take the option.
  unsigned commands = in_train;
  OnResume on_resume = OnResume::same;
  /// The commands that default to the value with which their run was trained.
  unsigned inherited_by = 0;
  unsigned roles = 0;
  /// Its text has commas between parts, which a config file may also give as a list.
  bool joins_list = false;

  bool applies_to(Commands command) const { return (commands & command) != 0; }
  bool has(Roles role) const { return (roles & role) != 0; }
  Kind kind() const { return static_cast<Kind>(field.index()); }
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

/// All options, in the order of --help and config.toml.
std::span<const OptionGroup> option_groups();
std::span<const Option* const> all_options();
/// The options of the group "Data", which have a file of their own.
std::vector<Option> data_options();
/// Spells a config file's key, or a name in C++, as an option: with dashes for underscores.
std::string with_dashes(std::string_view identifier);
/// Returns null if no option has that name.
const Option* find_option(std::string_view name);
/// Returns the flag NAME for "no-NAME", and null for any other name.
const Option* find_negated_flag(std::string_view name);

/// Rewrites a message of the library so that it names flags in place of C++ options.
std::string with_flag_names(std::string_view message);

}  // namespace lockstep::app
