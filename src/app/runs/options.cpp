#include "app/catalog.hpp"
#include "app/option_tables.hpp"

namespace lockstep::app {

// clang-format off
std::vector<Option> run_options() {
  constexpr Bounds up_to_a_year{0.1, 365 * 24 * 3600};
  return {
    {.name = "out", .field = &Settings::out, .argument = "DIR",
     .help = "The run's folder, where it resumes [a new one under runs/]",
     .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "config", .field = &Settings::config, .argument = "FILE",
     .help = "Options from a TOML file, such as a run's own",
     .scope = Scope::launch, .commands = in_train | in_data, .on_resume = OnResume::free},
    {.name = "log-every", .field = &Settings::log_every, .argument = "STEPS",
     .help = "Steps between lines of metrics.jsonl", .fallback = "10",
     .bounds = positive, .on_resume = OnResume::free},
    {.name = "checkpoint-every", .field = &Settings::checkpoint_every, .argument = "STEPS|DURATION",
     .help = "How often to save; 0: only when stopped", .fallback = "5m",
     .on_resume = OnResume::free},
    {.name = "keep-checkpoints", .field = &Settings::keep_checkpoints, .argument = "N",
     .help = "How many of the newest stay, and the best", .fallback = "3",
     .bounds = positive, .on_resume = OnResume::free},
    {.name = "monitor", .field = &Settings::monitor,
     .help = "The validation metric that says what is best", .fallback = "loss",
     .choices = {"loss", "accuracy"}},
    {.name = "patience", .field = &Settings::patience, .argument = "N",
     .help = "End after this many evaluations that are no better [never]",
     .on_resume = OnResume::free},
    {.name = "stop-at-step", .field = &Settings::stop_at_step, .argument = "N",
     .help = "Save and exit with code 75 on reaching this step",
     .bounds = positive, .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "max-time", .field = &Settings::max_time, .argument = "DURATION",
     .help = "Save and exit with code 75 after this long",
     .bounds = up_to_a_year, .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "timeout", .field = &Settings::timeout, .argument = "DURATION",
     .help = "The longest that a rank waits or stalls", .fallback = "10m",
     .bounds = up_to_a_year, .commands = in_all | in_stop, .on_resume = OnResume::free},
    {.name = "trace", .field = &Settings::trace,
     .help = "Write trace.json, a timeline of all ranks", .fallback = "false",
     .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "profile", .field = &Settings::profile,
     .help = "Time each operation, and print a table", .fallback = "false",
     .scope = Scope::launch, .on_resume = OnResume::free},
  };
}

// clang-format on

}  // namespace lockstep::app
