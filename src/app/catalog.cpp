// The built-in recipes and data sets, and the reading of the recipes of a program's own models.
#include "app/catalog.hpp"

#include <algorithm>
#include <cctype>

#include "app/value.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

data::Split open_fashion_mnist(const Settings& settings,
                               const std::vector<data::Field>& /*fields*/) {
  return settings.data_dir.empty() ? data::fashion_mnist() : data::fashion_mnist(settings.data_dir);
}

data::Split open_synthetic(const Settings& settings, const std::vector<data::Field>& fields) {
  return {.train = data::synthetic(fields, static_cast<std::uint64_t>(settings.seed))};
}

/// The entry for a network of which nothing is known.
const ModelEntry& plain_model() {
  static const ModelEntry plain{.recipe = {.general = {{"epochs", "10"}}, .optimizer = "adamw"}};
  return plain;
}

Recipe resnet_recipe(std::string_view epochs, std::string_view warmup, std::string_view batch,
                     std::string_view lr, std::string_view weight_decay) {
  return {.general = {{"epochs", epochs}, {"warmup-epochs", warmup}, {"batch-size", batch}},
          .optimizer = "sgd",
          .tuning = {{"lr", lr}, {"weight-decay", weight_decay}}};
}

Recipe gpt_recipe(Defaults length, std::string_view lr, std::string_view min_lr,
                  std::string_view beta2) {
  length.emplace_back("clip-norm", "1");
  return {.general = std::move(length),
          .optimizer = "adamw",
          .tuning = {{"lr", lr}, {"min-lr", min_lr}, {"beta2", beta2}, {"weight-decay", "0.1"}}};
}

/// Removes the first word from the text, and returns it. "--name=value" has two.
std::string_view take_word(std::string_view& text) {
  constexpr std::string_view gaps = " \t\r\n=";
  text.remove_prefix(std::min(text.find_first_not_of(gaps), text.size()));
  // A value may have equals signs of its own.
  const std::string_view ends = text.starts_with("--") ? gaps : gaps.substr(0, gaps.size() - 1);
  const std::string_view word = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(word.size());
  return word;
}

Recipe read_recipe(const OwnModel& model) {
  Recipe recipe = plain_model().recipe;
  std::string_view text = model.recipe;
  for (std::string_view word; !(word = take_word(text)).empty();) {
    const Option* const option = word.starts_with("--") ? find_option(word.substr(2)) : nullptr;
    if (option == nullptr || !option->has(in_recipes)) {
      reject(
          "the recipe of {} has \"{}\".\nA recipe takes the options of the groups Length and "
          "Update, --dropout, --batch-norm and --augment.",
          model.name, word);
    }
    const std::string_view value = option->kind() == Kind::flag ? "true" : take_word(text);
    if (!parse(*option, value)) {
      reject("the recipe of {}, {}: expected {}, found \"{}\"", model.name, word,
             describe_values(*option), value);
    }
    if (option->name == "optimizer") {
      recipe.optimizer = value;
      continue;
    }
    if (option->kind() == Kind::texts &&
        std::ranges::count(recipe.general, option->name, &Defaults::value_type::first) > 0) {
      reject("the recipe of {} has {} twice.\nGive it once, with commas between its values.",
             model.name, word);
    }
    Defaults& part = option->has(tunes_optimizer) ? recipe.tuning : recipe.general;
    std::erase_if(part, [&](const auto& earlier) {
      return earlier.first == option->name || earlier.first == option->excludes;
    });
    part.emplace_back(option->name, value);
  }
  return recipe;
}

void check_name(const Program& program, const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return letter < 128 && (std::isalnum(letter) != 0 || letter == '-' || letter == '_');
  };
  if (name.empty() || name.front() == '-' || !std::ranges::all_of(name, is_plain)) {
    reject(
        "\"{}\" cannot name a model.\nTake letters and digits, with - or _ between them, so that "
        "it is no file's name.",
        name);
  }
  if (std::ranges::count(program.models(), name, &ModelEntry::name) > 0) {
    reject("two models are named {}{}.\nGive yours another name.", name,
           program.find_own(name) ? "" : ", of which one is built in");
  }
}

}  // namespace

std::span<const ModelEntry> built_in_models() {
  static const std::vector<ModelEntry> entries{
      {.name = "mlp",
       .recipe = {.general = {{"epochs", "10"}}, .optimizer = "adamw", .tuning = {{"lr", "2e-3"}}}},
      {.name = "cnn",
       .recipe = {.general = {{"epochs", "4"}, {"dropout", "0.4"}},
                  .optimizer = "adamw",
                  .tuning = {{"lr", "3e-3"}, {"warmup-steps", "100"}}}},
      {.name = "resnet20",
       .recipe = resnet_recipe("30", "1", "128", "0.1", "5e-4"),
       .fine_tuning = resnet_recipe("5", "0.5", "128", "0.01", "5e-4")},
      // These rates are ImageNet's usual 0.1 at a batch of 256, scaled to batches that fit on one
      // host.
      {.name = "resnet18",
       .recipe = resnet_recipe("90", "5", "128", "0.05", "1e-4"),
       .fine_tuning = resnet_recipe("5", "0.5", "32", "0.005", "1e-4")},
      {.name = "resnet50",
       .recipe = resnet_recipe("90", "5", "64", "0.025", "1e-4"),
       .fine_tuning = resnet_recipe("5", "0.5", "32", "0.005", "1e-4")},
      {.name = "gpt-nano",
       .recipe = gpt_recipe({{"steps", "2000"}, {"warmup-steps", "100"}, {"batch-size", "12"}},
                            "1e-3", "1e-4", "0.99")},
      {.name = "gpt2",
       .recipe = gpt_recipe({{"steps", "20000"}, {"warmup-steps", "700"}, {"batch-size", "32"}},
                            "3e-4", "3e-5", "0.95"),
       .fine_tuning = gpt_recipe({{"epochs", "2"}, {"warmup-steps", "20"}, {"batch-size", "8"}},
                                 "3e-5", "3e-6", "0.95"),
       .tokens_at_once = 1024},
      {.name = "llama-nano",
       .recipe = gpt_recipe({{"steps", "2000"}, {"warmup-steps", "100"}, {"batch-size", "12"}},
                            "1e-3", "1e-4", "0.99")},
  };
  return entries;
}

const ModelEntry& entry_for(const models::Architecture& architecture) {
  std::string_view family = architecture.family();
  if (family.empty() && architecture.is_language_model()) {
    family = is_published(architecture) ? "gpt2" : "gpt-nano";
  }
  const auto found = std::ranges::find(built_in_models(), family, &ModelEntry::name);
  return found != built_in_models().end() ? *found : plain_model();
}

const Recipe& lora_recipe() {
  static const Recipe recipe{
      .general = {{"epochs", "3"}, {"warmup-steps", "20"}, {"batch-size", "8"}, {"clip-norm", "1"}},
      .optimizer = "adamw",
      .tuning = {{"lr", "5e-4"}, {"min-lr", "5e-5"}, {"weight-decay", "0"}}};
  return recipe;
}

std::span<const DatasetEntry> built_in_datasets() {
  static const std::vector<DatasetEntry> entries{
      {.name = "fashion-mnist",
       .help = "60,000 images, and the 10,000 test images for validation",
       .open = open_fashion_mnist},
      {.name = "synthetic",
       .help = "Random input without end, for timing",
       .defaults = {{"steps", "100"}, {"warmup-steps", "0"}},
       .fits_any_model = true,
       .open = open_synthetic},
  };
  return entries;
}

std::span<const OptimizerEntry> built_in_optimizers() {
  static const std::vector<OptimizerEntry> entries{
      {"sgd", OptimizerKind::sgd, {{"lr", "0.05"}, {"weight-decay", "0"}}},
      {"adam", OptimizerKind::adam, {{"lr", "1e-3"}, {"weight-decay", "0"}}},
      {"adamw", OptimizerKind::adamw, {{"lr", "1e-3"}, {"weight-decay", "0.01"}}},
      {"muon",
       OptimizerKind::muon,
       {{"lr", "1e-3"}, {"weight-decay", "0.1"}, {"momentum", "0.95"}},
       "adamw"},
      {"lars", OptimizerKind::lars, {{"lr", "3"}, {"weight-decay", "1e-4"}}},
      {"lamb", OptimizerKind::lamb, {{"lr", "0.01"}, {"weight-decay", "0.01"}}},
  };
  return entries;
}

std::optional<std::string> own_data_name(const data::Paths& paths) {
  constexpr std::string_view scheme = "own://";
  if (paths.size() != 1 || !paths.front().native().starts_with(scheme)) return std::nullopt;
  return paths.front().native().substr(scheme.size());
}

const DatasetEntry* find_dataset(const Settings& settings) {
  static const DatasetEntry own{.name = "the program's data"};
  if (own_data_name(settings.data)) return &own;
  for (const DatasetEntry& entry : built_in_datasets()) {
    if (settings.data.size() == 1 && settings.data.front() == entry.name) return &entry;
  }
  return nullptr;
}

std::vector<ModelEntry> Program::models() const {
  std::vector<ModelEntry> all = own_models;
  all.insert(all.end(), built_in_models().begin(), built_in_models().end());
  return all;
}

const ModelEntry* Program::find_own(std::string_view model) const {
  const auto found = std::ranges::find(own_models, model, &ModelEntry::name);
  return found != own_models.end() ? &*found : nullptr;
}

Program program_of(std::string name, std::span<const OwnModel> models) {
  Program program{.name = std::move(name)};
  for (const OwnModel& model : models) {
    check_name(program, model.name);
    const models::Architecture architecture(model.forward, model.standard);
    program.own_models.push_back(
        {.name = model.name,
         .recipe = model.recipe.empty() ? entry_for(architecture).recipe : read_recipe(model),
         .architecture = architecture});
  }
  return program;
}

}  // namespace lockstep::app
