// Each option is declared once. The command line, --help, the reading and writing of config files
// and the comparison between ranks all follow from that declaration.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "app/settings.hpp"

namespace lockstep::app {

/// What an option takes, in the order of `Option::Field`.
enum class Kind : std::uint8_t {
  flag,
  integer,
  real,
  text,
  path,
  duration,
  integers,
  texts,
  paths
};

/// A set of commands.
enum Commands : std::uint8_t {
  in_train = 1,
  in_eval = 2,
  in_predict = 4,
  in_generate = 8,
  in_data = 16,
  in_doctor = 32,
  in_stop = 64,
  /// Those that read a data set.
  in_readers = in_train | in_eval | in_predict | in_data,
  /// Those that launch a job.
  in_all = in_readers | in_generate | in_doctor,
  /// Those that use a trained model.
  in_users = in_eval | in_predict | in_generate,
};

/// The numbers that an option takes; of a duration, the seconds.
struct Bounds {
  double least = 0;
  double most = 1e12;
  bool excludes_most = false;
};

/// When an option has an effect.
struct Condition {
  bool (*holds)(const Settings&) = nullptr;
  /// Completes "has no effect without".
  std::string_view wording;
};

/// Whom an option's value concerns.
enum class Scope : std::uint8_t {
  /// All ranks must be given the same.
  job,
  /// Ranks may differ. Rank 0's value is saved.
  rank,
  /// Ranks may differ, and a repeat of the run must not inherit it.
  launch,
};

/// Whether an option may change when a run resumes.
enum class OnResume : std::uint8_t {
  same,
  free,
  /// A larger value makes the run longer.
  extends,
};

struct Option {
  using Field =
      std::variant<bool Settings::*, std::int64_t Settings::*, double Settings::*,
                   std::string Settings::*, std::filesystem::path Settings::*,
                   std::chrono::milliseconds Settings::*, std::vector<std::int64_t> Settings::*,
                   std::vector<std::string> Settings::*,
                   std::vector<std::filesystem::path> Settings::*>;

  /// Without the leading dashes. A flag also answers to "no-NAME".
  std::string_view name;
  /// Where the value goes. Its type gives the kind.
  Field field;
  /// What --help calls the value. Without it, --help lists the choices.
  std::string_view argument;
  std::string_view help;
  /// The value, as it would be typed, where no recipe and no user gives one.
  std::string_view fallback;
  /// For the commands that use a trained model, in place of `help` and its note on the fallback.
  std::string_view help_in_use;
  Bounds bounds;
  /// All that a text takes, if not any, or the names that a path takes besides files.
  std::vector<std::string_view> choices;
  /// An option that cannot be given with this one. Each of the two names the other.
  std::string_view rival;
  Condition condition;
  Scope scope = Scope::job;
  /// Which commands take it.
  unsigned commands = in_train;
  OnResume on_resume = OnResume::same;

  bool applies_to(Commands command) const { return (commands & command) != 0; }
  Kind kind() const { return static_cast<Kind>(field.index()); }
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

/// All options, as --help and config.toml order them.
std::span<const OptionGroup> option_groups();
std::span<const Option* const> all_options();

/// Null if there is none of that name.
const Option* find_option(std::string_view name);
/// Every name that a command's options answer to.
std::vector<std::string> option_names(Commands command);

}  // namespace lockstep::app
