#include "app/catalog.hpp"

namespace lockstep::app {
namespace {

data::Split open_fashion_mnist(const Settings& settings,
                               const std::vector<data::Field>& /*fields*/) {
  return settings.data_dir.empty() ? data::fashion_mnist() : data::fashion_mnist(settings.data_dir);
}

data::Split open_synthetic(const Settings& settings, const std::vector<data::Field>& fields) {
  return {.train = data::synthetic(fields, static_cast<std::uint64_t>(settings.seed))};
}

optim::Optimizer make_sgd(const Settings& settings) {
  return optim::Sgd{
      .lr = settings.lr, .momentum = settings.momentum, .weight_decay = settings.weight_decay};
}

optim::Optimizer make_adamw(const Settings& settings) {
  return optim::AdamW{.lr = settings.lr,
                      .beta1 = settings.beta1,
                      .beta2 = settings.beta2,
                      .weight_decay = settings.weight_decay};
}

optim::Optimizer make_lars(const Settings& settings) {
  return optim::Lars{.lr = settings.lr,
                     .momentum = settings.momentum,
                     .weight_decay = settings.weight_decay,
                     .trust = settings.trust};
}

optim::Optimizer make_lamb(const Settings& settings) {
  return optim::Lamb{.lr = settings.lr,
                     .beta1 = settings.beta1,
                     .beta2 = settings.beta2,
                     .weight_decay = settings.weight_decay};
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
      // ImageNet's usual 0.1 for 256 examples, scaled to batches that one host has room for.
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
  };
  return entries;
}

const ModelEntry& plain_model() {
  static const ModelEntry plain{.recipe = {.general = {{"epochs", "10"}}, .optimizer = "adamw"}};
  return plain;
}

const ModelEntry& entry_for(const models::Architecture& architecture) {
  if (!architecture.family().empty()) return named(built_in_models(), architecture.family());
  return architecture.is_language_model() ? named(built_in_models(), "gpt-nano") : plain_model();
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
      {.name = "sgd", .defaults = {{"lr", "0.05"}, {"weight-decay", "0"}}, .make = make_sgd},
      {.name = "adamw", .defaults = {{"lr", "1e-3"}, {"weight-decay", "0.01"}}, .make = make_adamw},
      {.name = "lars", .defaults = {{"lr", "3"}, {"weight-decay", "1e-4"}}, .make = make_lars},
      {.name = "lamb", .defaults = {{"lr", "0.01"}, {"weight-decay", "0.01"}}, .make = make_lamb},
  };
  return entries;
}

const DatasetEntry* find_dataset(const Settings& settings) {
  for (const DatasetEntry& entry : built_in_datasets()) {
    if (settings.data.size() == 1 && settings.data.front() == entry.name) return &entry;
  }
  return nullptr;
}

}  // namespace lockstep::app
