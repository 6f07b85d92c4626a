// What helps a user find an option: the text of --help, and "Did you mean" for an unknown name.
#include <algorithm>
#include <array>
#include <sstream>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/core/spelling.hpp>

#include "app/catalog.hpp"
#include "app/command_line.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

/// Formats a term and its text in two columns.
std::string help_row(std::string_view term, std::string_view text) {
  constexpr std::size_t column = 26;
  if (term.size() >= column) return fmt::format("  {}\n{}", term, help_row("", text));
  const std::size_t end = text.find('\n');
  return fmt::format("  {:{}}{}\n{}", term, column, text.substr(0, end),
                     end == std::string_view::npos ? "" : help_row("", text.substr(end + 1)));
}

std::string usage_of(const Option& option) {
  if (option.kind() == Kind::flag) return fmt::format("--{0}, --no-{0}", option.name);
  if (!option.argument.empty()) return fmt::format("--{} {}", option.name, option.argument);
  return fmt::format("--{} {}", option.name,
                     fmt::join(std::get<Parser>(option.field).expected, "|"));
}

std::string describe_option(const Program& program, const Option& option, const Command& command) {
  if ((command.id & in_inference) != 0 && !option.inference_help.empty())
    return std::string(option.inference_help);
  if (option.fallback.empty()) return std::string(option.help);
  const bool is_own = option.name == "model" && !program.own_models.empty();
  return fmt::format("{} [{}]", option.help,
                     is_own ? program.own_models.front().name : option.fallback);
}

std::string describe_options(const Program& program, const Command& command) {
  std::string text;
  for (const OptionGroup& group : option_groups()) {
    std::string rows;
    for (const Option& option : group.options) {
      if (!option.applies_to(command.id)) continue;
      rows += help_row(usage_of(option), describe_option(program, option, command));
    }
    if (!rows.empty()) text += fmt::format("\n{}:\n{}", group.title, rows);
  }
  return text;
}

/// Formats options as they are typed, four to a line.
std::string as_typed(const Defaults& defaults) {
  std::string text;
  for (std::size_t index = 0; index < defaults.size(); ++index) {
    if (index > 0) text += index % 4 == 0 ? '\n' : ' ';
    text += fmt::format("--{} {}", defaults[index].first, defaults[index].second);
  }
  return text;
}

std::string as_typed(const Recipe& recipe) {
  Defaults all = recipe.general;
  all.emplace_back("optimizer", recipe.optimizer);
  all.insert(all.end(), recipe.tuning.begin(), recipe.tuning.end());
  return as_typed(all);
}

std::string describe_recipes(const Program& program) {
  std::string text;
  for (const DatasetEntry& dataset : built_in_datasets()) {
    if (dataset.defaults.empty()) continue;
    text += help_row(fmt::format("--data {}", dataset.name), as_typed(dataset.defaults));
  }
  for (const ModelEntry& model : program.models()) {
    text += help_row(fmt::format("--model {}", model.name), as_typed(model.recipe));
    if (model.fine_tuning) text += help_row("  with --init", as_typed(*model.fine_tuning));
  }
  for (const OptimizerEntry& optimizer : built_in_optimizers()) {
    text += help_row(fmt::format("--optimizer {}", optimizer.name), as_typed(optimizer.defaults));
  }
  return text;
}

std::string training_help(const Program& program, std::span<const Command> commands,
                          const Command& training) {
  std::string text = fmt::format(
      "Usage: [mpirun -np N] {} [COMMAND] [OPTIONS]\n\n"
      "Trains a neural network on any number of ranks. Options win over --config, which\n"
      "wins over the recipes at the end, which win over the defaults in [brackets].\n\n"
      "Commands:\n",
      program.name);
  for (const Command& command : commands) text += help_row(command.name, command.help);
  text += help_row("-h, --help", "Print this help, or after a command its own");
  text += help_row("--version", "Print the version") + describe_options(program, training) +
          "\nData sets:\n";
  for (const DatasetEntry& dataset : built_in_datasets())
    text += help_row(dataset.name, dataset.help);
  return text + "\nRecipes, the strongest first:\n" + describe_recipes(program);
}

std::string command_help(const Program& program, const Command& command) {
  return fmt::format(
      "Usage: [mpirun -np N] {} {}{}{} [OPTIONS]\n\n{}.\n{}{}", program.name, command.name,
      command.usage.empty() ? "" : " ", command.usage, command.help,
      (command.id & in_inference) != 0
          ? "RUN is the folder of a finished run. --model with --init can take its place.\n"
          : "",
      describe_options(program, command));
}

struct Synonyms {
  std::string_view option;
  /// Other frameworks' names for the option, separated by spaces.
  std::string_view words;
  std::string_view remark;
};

/// These come from the training scripts of torchvision, timm, transformers, Lightning, nanoGPT and
/// Keras.
constexpr auto synonyms = std::to_array<Synonyms>({
    {"lr", "learning-rate base-lr max-lr init-lr initial-learning-rate"},
    {"out",
     "resume resume-from resume-from-checkpoint resume-training auto-resume restore continue "
     "ckpt-path initial-epoch start-epoch",
     " A run resumes when --out names its folder."},
    {"out",
     "output output-dir out-dir save-dir save-path log-dir logging-dir model-dir "
     "checkpoint-dir default-root-dir run-name experiment"},
    {"to", "out output output-file predictions"},
    {"init",
     "pretrained pretrained-path weights init-from initial-checkpoint from-pretrained "
     "load finetune model-path"},
    {"model", "model-name-or-path model-name", " Its weights go with --init."},
    {"model", "arch architecture network net backbone model-type"},
    {"epochs", "num-epochs n-epochs nb-epoch max-epochs num-train-epochs"},
    {"steps", "max-steps num-steps train-steps max-train-steps max-iters iterations iters"},
    {"batch-size",
     "per-device-train-batch-size per-device-eval-batch-size per-device-batch-size "
     "per-gpu-batch-size batch-size-per-gpu local-batch-size",
     " It counts the examples of all ranks together."},
    {"batch-size", "b bs global-batch-size train-batch-size eval-batch-size"},
    {"micro-batch",
     "gradient-accumulation-steps grad-accum grad-accum-steps accumulate-grad-batches "
     "accumulation-steps backward-passes-per-step",
     " It takes the examples to compute at once, and the batch stays as it is."},
    {"optimizer", "opt"},
    {"weight-decay", "wd l2"},
    {"param-group", "param-groups parameter-group layer-decay lr-scale lr-mult"},
    {"ema", "model-ema ema-decay model-ema-decay use-ema ema-momentum"},
    {"recompute", "gradient-checkpointing grad-checkpointing activation-checkpointing"},
    {"class-weights", "class-weight"},
    {"mask-key", "mask masks"},
    {"train-only", "trainable unfreeze"},
    {"beta1", "adam-beta1 betas"},
    {"beta2", "adam-beta2"},
    {"clip-norm",
     "max-grad-norm clip-grad clip-grad-norm grad-clip gradient-clip-val "
     "gradient-clipping global-clipnorm"},
    {"schedule", "lr-scheduler lr-scheduler-type lr-schedule scheduler sched"},
    {"warmup-steps", "warmup warmup-iters num-warmup-steps lr-warmup-steps"},
    {"warmup-steps", "warmup-ratio", " It takes a number of steps."},
    {"warmup-epochs", "lr-warmup-epochs"},
    {"min-lr", "lr-min eta-min"},
    {"lr-milestones", "milestones decay-milestones lr-steps lr-step-size"},
    {"lr-decay", "gamma lr-gamma decay-rate"},
    {"label-smoothing", "label-smoothing-factor smoothing"},
    {"loss", "criterion loss-fn loss-function"},
    {"classes", "num-classes n-classes num-labels vocab-size"},
    {"dropout", "drop drop-rate dropout-rate"},
    {"batch-norm", "sync-bn sync-batchnorm"},
    {"context", "block-size seq-len sequence-length max-seq-length context-length"},
    {"data", "dataset dataset-name data-path data-root train-file train-dir train-data input"},
    {"val-data", "validation-data validation-file valid-data val-dir val-file eval-data test-data"},
    {"val-split", "validation-split validation-split-percentage val-size test-size",
     " It takes a share, such as 0.1."},
    {"label-key", "target target-column label-column label-column-name"},
    {"separator", "delimiter"},
    {"augment", "transform transforms augmentation"},
    {"augment", "image-size img-size input-size crop-size resize normalize mean std",
     " It takes a list such as resize:256,center-crop:224,normalize:imagenet."},
    {"eval-every", "eval-steps eval-interval val-check-interval validation-freq"},
    {"log-every", "logging-steps log-interval print-freq log-every-n-steps"},
    {"checkpoint-every", "save-steps save-every save-freq save-interval checkpointing-steps"},
    {"keep-checkpoints", "save-total-limit save-top-k checkpoint-hist max-to-keep"},
    {"checkpoint", "ckpt"},
    {"patience", "early-stopping early-stop early-stopping-patience"},
    {"monitor", "metric-for-best-model eval-metric"},
    {"seed", "random-seed manual-seed random-state"},
    {"precision", "amp bf16 fp16 mixed-precision dtype"},
    {"device", "gpu cuda cpu no-cuda use-cpu accelerator"},
    {"replicas", "gpus num-gpus nproc-per-node num-processes world-size np",
     " Or start that many processes with mpirun -np."},
    {"threads", "num-threads"},
    {"threads", "workers num-workers dataloader-num-workers",
     " They compute. Reading has threads of its own, and needs no option."},
    {"length", "max-new-tokens max-length max-tokens"},
});

}  // namespace

std::string help_text(const Program& program, std::span<const Command> commands,
                      const Command& command) {
  return (command.id == in_train ? training_help(program, commands, command)
                                 : command_help(program, command)) +
         "\nA duration reads 90s, 15m, 2h or HH:MM:SS.\n"
         "Exit codes: 0 finished, 1 failed while running, 2 bad options or input,\n"
         "75 stopped early with a checkpoint.\n";
}

std::optional<Suggestion> suggest_option(std::string_view typed, Commands command,
                                         const std::vector<std::string>& others) {
  std::vector<std::string> names;
  for (const Option* option : all_options()) {
    if (!option->applies_to(command)) continue;
    names.emplace_back(option->name);
    if (option->kind() == Kind::flag) names.push_back("no-" + names.back());
  }
  names.insert(names.end(), others.begin(), others.end());
  // The options come first, so that they win a tie.
  std::vector<std::string> words = names;
  std::vector<Suggestion> meanings;
  for (const std::string& name : names) meanings.push_back({name});
  for (const auto& [option, list, remark] : synonyms) {
    if (std::ranges::find(names, option) == names.end()) continue;
    std::istringstream stream{std::string(list)};
    for (std::string word; stream >> word;) {
      words.push_back(word);
      meanings.push_back({std::string(option), remark});
    }
  }
  const std::optional<std::string> meant = closest(with_dashes(typed), words);
  if (!meant) return std::nullopt;
  return meanings[std::ranges::find(words, *meant) - words.begin()];
}

}  // namespace lockstep::app
