#include "app/options.hpp"

#include <limits>

#include "app/catalog.hpp"
#include "app/option_tables.hpp"
#include "app/wiring.hpp"

namespace lockstep::app {
namespace {

constexpr Condition with_language_model{[](const Settings& s) { return s.language_model; },
                                        "a language model"};
constexpr Condition with_momentum{
    [](const Settings& s) { return s.optimizer == "sgd" || s.optimizer == "lars"; },
    "--optimizer sgd or lars"};
constexpr Condition with_moments{
    [](const Settings& s) { return s.optimizer == "adamw" || s.optimizer == "lamb"; },
    "--optimizer adamw or lamb"};
constexpr Condition with_lars{[](const Settings& s) { return s.optimizer == "lars"; },
                              "--optimizer lars"};
constexpr Condition with_cross_entropy{[](const Settings& s) { return s.loss == "cross-entropy"; },
                                       "--loss cross-entropy"};
constexpr Condition with_step_decay{[](const Settings& s) { return s.schedule == "step"; },
                                    "--schedule step"};
constexpr Condition with_decay{[](const Settings& s) { return s.schedule != "constant"; },
                               "--schedule step or cosine"};

/// The commands that have a model.
constexpr unsigned in_modellers = in_readers | in_generate;

// The tables are laid out by hand: what the user sees first, and the rules below it.
// clang-format off

std::vector<Option> model_options() {
  return {
    {.name = "model", .field = &Settings::model, .argument = "NAME|FILE",
     .help = "A model below, or a model file in TOML", .fallback = "cnn",
     .help_in_use = "In place of RUN: a model by name, or a model file",
     .choices = names_of(built_in_models()), .commands = in_modellers},
    {.name = "init", .field = &Settings::init, .argument = "PATH",
     .help = "Start from a run, or from weights in safetensors",
     .help_in_use = "The weights of --model, in safetensors",
     .scope = Scope::rank, .commands = in_modellers,
     .on_resume = OnResume::free},
    {.name = "checkpoint", .field = &Settings::checkpoint, .argument = "best|last|STEP",
     .help = "Which weights of RUN [its model; if unfinished, the last]", .commands = in_users},
    {.name = "classes", .field = &Settings::classes, .argument = "N",
     .help = "The classes, or the vocabulary [as in the data]",
     .help_in_use = "The classes of --model [as in the weights]",
     .bounds = {1, 1 << 20}, .commands = in_modellers},
    {.name = "dropout", .field = &Settings::dropout, .argument = "P",
     .help = "The share that each dropout layer drops [the model's]",
     .bounds = below_one},
    {.name = "batch-norm", .field = &Settings::batch_norm,
     .help = "Statistics of the global batch, or of each micro-batch\n"
             "[sync; with --micro-batch, local]",
     .choices = names_of(batch_norms)},
    {.name = "freeze", .field = &Settings::freeze, .argument = "GLOB,...",
     .help = "Leave these variables as they are; may be repeated"},
    {.name = "tokenizer", .field = &Settings::tokenizer, .argument = "DIR",
     .help = "Has vocab.json and merges.txt [beside --init, or bytes]",
     .help_in_use = "Has vocab.json and merges.txt [beside the weights, or bytes]",
     .condition = with_language_model, .scope = Scope::rank, .commands = in_modellers,
     .on_resume = OnResume::free},
    {.name = "context", .field = &Settings::context, .argument = "N",
     .help = "Tokens an example [the model's most]",
     .help_in_use = "Tokens that the model sees at once [the run's]",
     .bounds = {1, 1 << 20}, .condition = with_language_model, .commands = in_modellers},
  };
}

std::vector<Option> length_options() {
  return {
    {.name = "epochs", .field = &Settings::epochs, .argument = "N",
     .help = "Passes over the data",
     .bounds = positive, .rival = "steps",
     .on_resume = OnResume::extends},
    {.name = "steps", .field = &Settings::steps, .argument = "N",
     .help = "Steps, in place of --epochs",
     .bounds = positive, .rival = "epochs",
     .on_resume = OnResume::extends},
    {.name = "batch-size", .field = &Settings::batch_size, .argument = "N",
     .help = "Examples a step, over all ranks", .fallback = "128",
     .help_in_use = "Examples at once, over all ranks [as in training]",
     .bounds = {1, largest_batch}, .commands = in_readers},
    {.name = "micro-batch", .field = &Settings::micro_batch, .argument = "N",
     .help = "The most a rank computes at once; 0: its share", .fallback = "0",
     .help_in_use = "The most a rank computes at once [as in training]",
     .bounds = {0, largest_batch}, .scope = Scope::rank, .commands = in_readers,
     .on_resume = OnResume::free},
    {.name = "eval-every", .field = &Settings::eval_every, .argument = "STEPS",
     .help = "Steps between evaluations; 0: each epoch", .fallback = "0",
     .on_resume = OnResume::free},
    {.name = "seed", .field = &Settings::seed, .argument = "N",
     .help = "Keys the weights, the order and dropout", .fallback = "0",
     .help_in_use = "Keys the random numbers [0]",
     .bounds = {0, std::numeric_limits<double>::infinity()},
     .commands = in_train | in_eval | in_generate | in_data},
  };
}

std::vector<Option> update_options() {
  return {
    {.name = "optimizer", .field = &Settings::optimizer, .help = "The update rule",
     .choices = names_of(built_in_optimizers())},
    {.name = "lr", .field = &Settings::lr, .argument = "X",
     .help = "The learning rate at its peak",
     .bounds = factor},
    {.name = "scale-lr", .field = &Settings::scale_lr, .argument = "BASE_BATCH",
     .help = "Multiply the rate by --batch-size / this, and warm up",
     .bounds = {1, largest_batch}},
    {.name = "momentum", .field = &Settings::momentum, .argument = "X",
     .help = "The momentum of SGD and LARS", .fallback = "0.9",
     .bounds = below_one, .condition = with_momentum},
    {.name = "beta1", .field = &Settings::beta1, .argument = "X",
     .help = "AdamW's and LAMB's decay of the mean gradient", .fallback = "0.9",
     .bounds = below_one, .condition = with_moments},
    {.name = "beta2", .field = &Settings::beta2, .argument = "X",
     .help = "Their decay of the mean square", .fallback = "0.999",
     .bounds = below_one, .condition = with_moments},
    {.name = "trust", .field = &Settings::trust, .argument = "X",
     .help = "LARS's step, as a share of the weights' norm", .fallback = "0.001",
     .bounds = factor, .condition = with_lars},
    {.name = "weight-decay", .field = &Settings::weight_decay, .argument = "X",
     .help = "Of all variables but biases and norms",
     .bounds = factor},
    {.name = "clip-norm", .field = &Settings::clip_norm, .argument = "X",
     .help = "Clip the gradient to this norm; 0: never", .fallback = "0",
     .bounds = factor},
    {.name = "schedule", .field = &Settings::schedule,
     .help = "How the rate falls", .fallback = "cosine",
     .choices = names_of(decays)},
    {.name = "warmup-steps", .field = &Settings::warmup_steps, .argument = "N",
     .help = "Steps over which the rate first rises", .fallback = "0",
     .rival = "warmup-epochs"},
    {.name = "warmup-epochs", .field = &Settings::warmup_epochs, .argument = "X",
     .help = "The same in epochs",
     .bounds = {0, 1e6}, .rival = "warmup-steps"},
    {.name = "min-lr", .field = &Settings::min_lr, .argument = "X",
     .help = "The rate falls no further", .fallback = "0",
     .bounds = factor, .condition = with_decay},
    {.name = "lr-milestones", .field = &Settings::lr_milestones, .argument = "N,N,...",
     .help = "Epochs (with --steps: steps) after which the rate drops [at 1/2 and 3/4]",
     .bounds = positive, .condition = with_step_decay},
    {.name = "lr-decay", .field = &Settings::lr_decay, .argument = "X",
     .help = "The rate's factor at each milestone", .fallback = "0.1",
     .bounds = up_to_one, .condition = with_step_decay},
    {.name = "loss", .field = &Settings::loss,
     .help = "What training minimizes", .fallback = "cross-entropy",
     .help_in_use = "What --model was trained with [cross-entropy]",
     .choices = names_of(losses), .commands = in_readers},
    {.name = "label-smoothing", .field = &Settings::label_smoothing, .argument = "X",
     .help = "The share of a label spread over all classes", .fallback = "0",
     .bounds = up_to_one, .condition = with_cross_entropy},
  };
}

std::vector<Option> output_options() {
  return {
    {.name = "to", .field = &Settings::to, .argument = "FILE",
     .help = "FILE.npy gets the logits, and FILE.csv the answers",
     .scope = Scope::launch, .commands = in_predict},
    {.name = "prompt", .field = &Settings::prompt, .argument = "TEXT",
     .help = "The text to continue [none]",
     .commands = in_generate},
    {.name = "length", .field = &Settings::length, .argument = "N",
     .help = "Tokens to add", .fallback = "100",
     .bounds = positive, .commands = in_generate},
    {.name = "temperature", .field = &Settings::temperature, .argument = "T",
     .help = "Divides the logits; 0: take the likeliest token", .fallback = "1",
     .bounds = factor, .commands = in_generate},
    {.name = "top-k", .field = &Settings::top_k, .argument = "K",
     .help = "Draw among this many likeliest tokens; 0: all", .fallback = "0",
     .commands = in_generate},
  };
}

std::vector<Option> rank_options() {
  return {
    {.name = "device", .field = &Settings::device, .help = "What computes", .fallback = "auto",
     .choices = names_of(devices), .scope = Scope::rank, .commands = in_all,
     .on_resume = OnResume::free},
    {.name = "precision", .field = &Settings::precision,
     .help = "The arithmetic; a CPU has only fp32", .fallback = "fp32",
     .choices = names_of(precisions), .commands = in_all},
    {.name = "threads", .field = &Settings::threads, .argument = "N",
     .help = "Compute threads a rank; 0: its share of cores", .fallback = "0",
     .bounds = {0, 1024}, .scope = Scope::rank, .commands = in_all,
     .on_resume = OnResume::free},
    {.name = "collective", .field = &Settings::collective,
     .help = "How gradients are reduced", .fallback = "auto",
     .choices = names_of(collectives), .commands = in_all,
     .on_resume = OnResume::free},
    {.name = "compress", .field = &Settings::compress,
     .help = "What gradients are rounded to in messages", .fallback = "none",
     .choices = names_of(compressions)},
    {.name = "update", .field = &Settings::update,
     .help = "Whether all ranks update a weight, or one", .fallback = "auto",
     .choices = names_of(update_modes),
     .on_resume = OnResume::free},
    {.name = "replicas", .field = &Settings::replicas, .argument = "N",
     .help = "Ranks as threads of one process, without mpirun [1]",
     .bounds = {1, 1024}, .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "balance", .field = &Settings::balance,
     .help = "Give faster ranks more of each batch", .fallback = "false",
     .on_resume = OnResume::free},
    {.name = "exact", .field = &Settings::exact,
     .help = "Get the same bits on any number of ranks", .fallback = "false"},
    {.name = "sync-every", .field = &Settings::sync_every, .argument = "K",
     .help = "Take K steps alone, then average the weights", .fallback = "1",
     .bounds = {1, 1e6}},
  };
}

// clang-format on

}  // namespace

std::span<const OptionGroup> option_groups() {
  static const std::vector<OptionGroup> groups{
      {"Model", model_options()},   {"Data", data_options()},     {"Length", length_options()},
      {"Update", update_options()}, {"Output", output_options()}, {"Ranks", rank_options()},
      {"Run", run_options()}};
  return groups;
}

std::span<const Option* const> all_options() {
  static const std::vector<const Option*> options = [] {
    std::vector<const Option*> list;
    for (const OptionGroup& group : option_groups()) {
      for (const Option& option : group.options) list.push_back(&option);
    }
    return list;
  }();
  return options;
}

const Option* find_option(std::string_view name) {
  for (const Option* option : all_options()) {
    if (option->name == name) return option;
  }
  return nullptr;
}

std::vector<std::string> option_names(Commands command) {
  std::vector<std::string> names;
  for (const Option* option : all_options()) {
    if (!option->applies_to(command)) continue;
    names.emplace_back(option->name);
    if (option->kind() == Kind::flag) names.push_back("no-" + names.back());
  }
  return names;
}

}  // namespace lockstep::app
