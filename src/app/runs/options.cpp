#include "app/catalog.hpp"
#include "app/option_tables.hpp"

namespace lockstep::app {

// clang-format off
std::vector<Option> run_options() {
  return {
    {.name = "out", .field = &Settings::out, .argument = "DIR",
     .help = "The run's folder [a new one under runs/]",
     .scope = Scope::launch},
    {.name = "config", .field = &Settings::config, .argument = "FILE",
     .help = "Options from a TOML file, such as a run's own",
     .scope = Scope::launch},
    {.name = "log-every", .field = &Settings::log_every, .argument = "STEPS",
     .help = "Steps between lines of metrics.jsonl", .fallback = "10",
     .bounds = positive},
    {.name = "timeout", .field = &Settings::timeout, .argument = "DURATION",
     .help = "The longest that ranks wait for one another", .fallback = "10m",
     .bounds = {0.1, 365 * 24 * 3600}, .commands = in_all},
  };
}

// clang-format on

}  // namespace lockstep::app
