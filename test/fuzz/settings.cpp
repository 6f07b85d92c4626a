// The targets for what users type.

#include <lockstep/models/model_file.hpp>

#include "app/config_file.hpp"
#include "app/value.hpp"
#include "fuzz/targets.hpp"
#include "graph/program.hpp"

namespace lockstep::fuzz {

int models(std::string_view bytes) {
  return takes([&] {
    const auto architecture = lockstep::models::Architecture::read(as_file("model.toml", bytes));
    lockstep::models::Task task;
    if (!architecture.standard_input()) {
      task.input = architecture.is_language_model() ? Shape{8} : Shape{1, 28, 28};
    }
    if (!architecture.standard_classes()) task.classes = 10;
    build_program(architecture.model(task), Mode::training);
  });
}

int options(std::string_view bytes) {
  int taken = 0;
  app::Settings settings;
  for (const app::Option* option : app::all_options()) {
    const std::optional<app::Value> value = parse(*option, bytes);
    if (!value) continue;
    store(*option, *value, settings);
    ++taken;
  }
  return taken + takes([&] {
           const app::Layer layer = app::read_config(as_file("config.toml", bytes));
           for (const auto& [option, value] : layer) store(*option, value, settings);
           const std::filesystem::path kept = as_file("kept.toml", app::format_config(layer));
           require(takes([&] { app::read_config(kept); }) == 1, "a run's config.toml can be read");
         });
}

}  // namespace lockstep::fuzz
