// Declares train_app's options, except those of data_options.cpp. A new option is an entry here, a
// member of `Settings` and a row in docs/train_app.md, which test/manual checks.
#include "app/options.hpp"

#include <limits>

#include "app/catalog.hpp"
#include "app/value.hpp"

namespace lockstep::app {
namespace {

constexpr Bounds positive{.least = 1};
constexpr Bounds up_to_one{.most = 1};
/// Kernels take these numbers as floats.
constexpr Bounds fits_float{.most = 1e30};
constexpr double largest_batch = 1 << 24;

template <auto Member, auto... Values>
bool is_any_of(const Settings& settings) {
  return ((settings.*Member == Values) || ...);
}

constexpr Condition with_language_model{is_any_of<&Settings::language_model, true>,
                                        "a language model"};
constexpr Condition with_lora{[](const Settings& settings) { return settings.lora > 0; }, "--lora"};
constexpr Condition with_torch_model{
    [](const Settings& settings) { return is_torch_file(settings.model); },
    "a --model from PyTorch"};
template <OptimizerKind... Kinds>
bool uses_any_of(const Settings& settings) {
  return uses_optimizer(settings, {Kinds...});
}

constexpr Condition with_momentum{
    uses_any_of<OptimizerKind::sgd, OptimizerKind::muon, OptimizerKind::lars>,
    "--optimizer sgd, muon or lars"};
constexpr Condition with_moments{uses_any_of<OptimizerKind::adam, OptimizerKind::adamw,
                                             OptimizerKind::muon, OptimizerKind::lamb>,
                                 "--optimizer adam, adamw, muon or lamb"};
constexpr Condition with_sgd{uses_any_of<OptimizerKind::sgd>, "--optimizer sgd"};
constexpr Condition with_lars{uses_any_of<OptimizerKind::lars>, "--optimizer lars"};
constexpr Condition with_classifier{
    [](const Settings& s) { return s.loss == models::Loss::cross_entropy && !s.language_model; },
    "a classifier with --loss cross-entropy"};
constexpr Condition with_cross_entropy{is_any_of<&Settings::loss, models::Loss::cross_entropy>,
                                       "--loss cross-entropy"};
constexpr Condition with_step_decay{is_any_of<&Settings::schedule, optim::Decay::step>,
                                    "--schedule step"};
constexpr Condition with_decay{
    is_any_of<&Settings::schedule, optim::Decay::step, optim::Decay::cosine>,
    "--schedule step or cosine"};

/// The commands that use a model.
constexpr unsigned in_models = in_readers | in_generate;

Parser duration_in(std::chrono::milliseconds Settings::*member) {
  const auto read = [member](std::string_view text, Settings& settings) {
    const std::optional<std::chrono::milliseconds> duration = parse_duration(text);
    if (duration) settings.*member = *duration;
    return duration.has_value();
  };
  return {read, {valid_durations}};
}

bool read_checkpoint_every(std::string_view text, Settings& settings) {
  const std::optional<std::int64_t> steps = parse_integer(text, Bounds());
  const std::optional<std::chrono::milliseconds> interval = parse_duration(text);
  if (steps) settings.checkpoint_every = {.enabled = *steps > 0, .steps = *steps};
  if (interval) settings.checkpoint_every = {.interval = *interval};
  if (text == "auto") settings.checkpoint_every = {};
  return steps || interval || text == "auto";
}

bool read_class_weights(std::string_view text, Settings& settings) {
  settings.balances_classes = text == "balanced";
  if (settings.balances_classes) return true;
  const std::vector<double> weights = parse_reals(text, fits_float).value_or(std::vector<double>());
  settings.class_weights.assign(weights.begin(), weights.end());
  return std::ranges::any_of(settings.class_weights, [](float weight) { return weight > 0; });
}

/// Gives a role to all options of a group.
std::vector<Option> with_role(Roles role, std::vector<Option> options) {
  for (Option& option : options) option.roles |= role;
  return options;
}

// The tables are laid out by hand: what the user sees comes first, and the rules below it.
// clang-format off

std::vector<Option> model_options() {
  return {
    {.name = "model", .field = &Settings::model, .argument = "NAME|FILE|DIR",
     .help = "A model below, a TOML or .pt2 file, or a Hugging Face folder", .fallback = "cnn",
     .inference_help = "In place of RUN: a model by name, or its file or folder",
     .built_in = names_of(built_in_models()), .commands = in_models,
     .roles = defines_model | names_input},
    {.name = "eval-model", .field = &Settings::eval_model, .argument = "FILE.pt2",
     .help = "The same module as --model, exported in evaluation mode",
     .condition = with_torch_model, .commands = in_models, .on_resume = OnResume::free,
     .roles = defines_model | names_input},
    {.name = "init", .field = &Settings::init, .argument = "PATH",
     .help = "Start from a run, from weights in safetensors, or from adapters",
     .inference_help = "The weights of --model in safetensors, or its adapters",
     .scope = Scope::rank, .commands = in_models, .on_resume = OnResume::free,
     .roles = defines_model | names_input | takes_url},
    {.name = "init-anew", .field = &Settings::init_anew, .argument = "GLOB,...",
     .help = "Do not take these parameters from --init; may be repeated",
     .on_resume = OnResume::free},
    {.name = "checkpoint", .field = &Settings::checkpoint, .argument = "best|last|STEP",
     .help = "Which weights of RUN [its model; if unfinished, the last]",
     .commands = in_inference | in_export},
    {.name = "classes", .field = &Settings::classes, .argument = "N",
     .help = "The classes, or the vocabulary [as in the data]",
     .inference_help = "The classes of --model [as in the weights]",
     .bounds = {1, 1 << 20}, .commands = in_models, .roles = defines_model},
    {.name = "dropout", .field = &Settings::dropout, .argument = "P",
     .help = "The probability of every dropout layer [the model's]",
     .bounds = below_one, .roles = in_recipes},
    {.name = "batch-norm", .field = one_of(&Settings::batch_norm, {
       {"sync", BatchNorm::sync}, {"local", BatchNorm::local}}),
     .help = "Statistics of the global batch, or of each micro-batch\n"
             "[sync; with --micro-batch, local]", .on_resume = OnResume::free, .roles = in_recipes},
    {.name = "freeze", .field = &Settings::freeze, .argument = "GLOB,...",
     .help = "Do not train these parameters; may be repeated"},
    {.name = "train-only", .field = &Settings::train_only, .argument = "GLOB,...",
     .help = "Train only these parameters; may be repeated"},
    {.name = "tokenizer", .field = &Settings::tokenizer, .argument = "DIR",
     .help = "The folder of tokenizer.json, or of vocab.json and merges.txt\n"
             "[the weights', or bytes]",
     .condition = with_language_model, .scope = Scope::rank, .commands = in_models,
     .on_resume = OnResume::free, .roles = takes_url},
    {.name = "context", .field = &Settings::context, .argument = "N",
     .help = "Tokens per row [the model's limit; for a folder's model, at most\n"
             "2048, and what the examples of JSONL need]",
     .inference_help = "Tokens that the model sees at once [the run's]",
     .bounds = {1, 1 << 20}, .condition = with_language_model, .commands = in_models},
    {.name = "lora", .field = &Settings::lora, .argument = "RANK",
     .help = "Train only low-rank adapters of a pretrained language model", .bounds = {1, 4096},
     .roles = defines_model},
    {.name = "lora-alpha", .field = &Settings::lora_alpha, .argument = "X",
     .help = "The adapters count this much over their rank [twice the rank]",
     .bounds = {1e-6, 1e6}, .condition = with_lora},
    {.name = "lora-targets", .field = &Settings::lora_targets, .argument = "NAME,...",
     .help = "The layers to adapt, such as q_proj,v_proj [all-linear]",
     .condition = with_lora},
    {.name = "base", .field = &Settings::base, .argument = "PATH",
     .help = "The weights under the adapters [those of --init or --model]",
     .inference_help = "Where the weights under the adapters are now [as in training]",
     .condition = with_lora, .scope = Scope::rank, .commands = in_train | in_inference | in_export,
     .on_resume = OnResume::free, .roles = takes_url},
  };
}

std::vector<Option> length_options() {
  return {
    {.name = "epochs", .field = &Settings::epochs, .argument = "N",
     .help = "Passes over the data",
     .bounds = positive, .excludes = "steps", .on_resume = OnResume::free},
    {.name = "steps", .field = &Settings::steps, .argument = "N",
     .help = "Steps, in place of --epochs",
     .bounds = positive, .excludes = "epochs", .on_resume = OnResume::free},
    {.name = "batch-size", .field = &Settings::batch_size, .argument = "N",
     .help = "Examples per step, over all ranks", .fallback = "128",
     .inference_help = "Examples at once, over all ranks [as in training]",
     .bounds = {1, largest_batch}, .commands = in_readers, .inherited_by = in_inference},
    {.name = "micro-batch", .field = &Settings::micro_batch, .argument = "N",
     .help = "The most examples that a rank computes at once; 0: no limit", .fallback = "0",
     .inference_help = "The most examples that a rank computes at once [as in training]",
     .bounds = {0, largest_batch}, .scope = Scope::rank, .commands = in_readers,
     .on_resume = OnResume::free, .inherited_by = in_inference},
    {.name = "recompute", .field = one_of(&Settings::recompute, {
       {"none", Recompute::none}, {"on", Recompute::on}}),
     .help = "Save memory by computing activations again in backward", .fallback = "none",
     .on_resume = OnResume::free},
    {.name = "eval-every", .field = &Settings::eval_every, .argument = "STEPS",
     .help = "Steps between evaluations; 0: each epoch", .fallback = "0",
     .on_resume = OnResume::free},
    {.name = "seed", .field = &Settings::seed, .argument = "N",
     .help = "Seeds the initial weights, the shuffle and dropout", .fallback = "0",
     .inference_help = "Seeds the random numbers [the run's; for generate, 0]",
     .bounds = {0, std::numeric_limits<double>::infinity()},
     .commands = in_models, .inherited_by = in_eval | in_predict},
  };
}

std::vector<Option> update_options() {
  return {
    {.name = "optimizer", .field = one_of(&Settings::optimizer, built_in_optimizers()),
     .help = "The update rule"},
    {.name = "lr", .field = &Settings::lr, .argument = "X",
     .help = "The learning rate at its peak",
     .bounds = fits_float, .roles = tunes_optimizer},
    {.name = "scale-lr", .field = &Settings::scale_lr, .argument = "BASE_BATCH",
     .help = "Multiply the rate by --batch-size / this, and warm up", .bounds = {1, largest_batch}},
    {.name = "momentum", .field = &Settings::momentum, .argument = "X",
     .help = "The momentum of SGD, Muon and LARS", .fallback = "0.9",
     .bounds = below_one, .condition = with_momentum},
    {.name = "nesterov", .field = &Settings::nesterov,
     .help = "Use Nesterov's form of SGD's momentum [false]", .condition = with_sgd},
    {.name = "beta1", .field = &Settings::beta1, .argument = "X",
     .help = "Adam's and LAMB's decay of the mean gradient", .fallback = "0.9",
     .bounds = below_one, .condition = with_moments},
    {.name = "beta2", .field = &Settings::beta2, .argument = "X",
     .help = "Adam's and LAMB's decay of the mean squared gradient", .fallback = "0.999",
     .bounds = below_one, .condition = with_moments},
    {.name = "trust", .field = &Settings::trust, .argument = "X",
     .help = "LARS's step, as a share of the weights' norm", .fallback = "0.001",
     .bounds = fits_float, .condition = with_lars},
    {.name = "weight-decay", .field = &Settings::weight_decay, .argument = "X",
     .help = "Weight decay, for all parameters but biases and norms",
     .bounds = fits_float, .roles = tunes_optimizer},
    {.name = "param-group", .field = &Settings::param_groups, .argument = "GLOB:KEY=X...",
     .help = "Give these parameters their own optimizer, lr or weight-decay,\n"
             "as in 'fc.*:lr=0.01:weight-decay=0'; may be repeated"},
    {.name = "clip-norm", .field = &Settings::clip_norm, .argument = "X",
     .help = "Clip the gradient to this norm; 0: never", .fallback = "0", .bounds = fits_float},
    {.name = "ema", .field = &Settings::ema, .argument = "DECAY",
     .help = "Evaluate and save a moving average of the weights; 0: none", .fallback = "0",
     .bounds = below_one, .on_resume = OnResume::free},
    {.name = "schedule", .field = one_of(&Settings::schedule, {
       {"constant", optim::Decay::constant}, {"step", optim::Decay::step},
       {"cosine", optim::Decay::cosine}}),
     .help = "How the learning rate decays", .fallback = "cosine"},
    {.name = "warmup-steps", .field = &Settings::warmup_steps, .argument = "N",
     .help = "Steps over which the learning rate rises to its peak", .fallback = "0",
     .excludes = "warmup-epochs", .on_resume = OnResume::follows_length},
    {.name = "warmup-epochs", .field = &Settings::warmup_epochs, .argument = "X",
     .help = "The warm-up in epochs, in place of --warmup-steps",
     .bounds = {0, 1e6}, .excludes = "warmup-steps"},
    {.name = "min-lr", .field = &Settings::min_lr, .argument = "X",
     .help = "The lowest that the learning rate decays to", .fallback = "0",
     .bounds = fits_float, .condition = with_decay, .roles = tunes_optimizer},
    {.name = "lr-milestones", .field = &Settings::lr_milestones, .argument = "N,N,...",
     .help = "Epochs (with --steps: steps) after which the rate drops [at 1/2 and 3/4]",
     .bounds = positive, .condition = with_step_decay},
    {.name = "lr-decay", .field = &Settings::lr_decay, .argument = "X",
     .help = "The rate's factor at each milestone", .fallback = "0.1",
     .bounds = up_to_one, .condition = with_step_decay},
    {.name = "loss", .field = one_of(&Settings::loss, {
       {"cross-entropy", models::Loss::cross_entropy}, {"mse", models::Loss::mse},
       {"mae", models::Loss::mae}, {"huber", models::Loss::huber}, {"bce", models::Loss::bce}}),
     .help = "What training minimizes", .fallback = "cross-entropy",
     .inference_help = "What --model was trained with [cross-entropy]",
     .commands = in_readers, .roles = defines_model},
    {.name = "label-smoothing", .field = &Settings::label_smoothing, .argument = "X",
     .help = "The share of a label spread over all classes", .fallback = "0",
     .bounds = up_to_one, .condition = with_cross_entropy},
    {.name = "class-weights",
     .field = Parser{read_class_weights,
                     {"balanced", "a weight from 0 for each class, such as 1,4.5"}},
     .argument = "balanced|X,X,...",
     .help = "Weigh each class's loss; balanced: by how rare it is",
     .condition = with_classifier, .joins_list = true},
  };
}

std::vector<Option> output_options() {
  return {
    {.name = "to", .field = &Settings::to, .argument = "PATH",
     .help = "predict: FILE.npy for the logits or values, FILE.csv for the answers\n"
             "export: a new folder\n"
             "doctor: the report of --full",
     .scope = Scope::launch, .commands = in_predict | in_export | in_doctor},
    {.name = "adapters", .field = &Settings::adapters,
     .help = "Write the adapters apart, for PEFT, and do not merge them", .fallback = "false",
     .commands = in_export},
    {.name = "prompt", .field = &Settings::prompt, .argument = "TEXT",
     .help = "The text to continue [none]", .commands = in_generate},
    {.name = "length", .field = &Settings::length, .argument = "N",
     .help = "The most tokens to add", .fallback = "100",
     .bounds = positive, .commands = in_generate},
    {.name = "temperature", .field = &Settings::temperature, .argument = "T",
     .help = "Divides the logits; 0: take the likeliest token", .fallback = "1",
     .bounds = fits_float, .commands = in_generate},
    {.name = "top-k", .field = &Settings::top_k, .argument = "K",
     .help = "Draw among this many likeliest tokens; 0: all", .fallback = "0",
     .commands = in_generate},
    {.name = "top-p", .field = &Settings::top_p, .argument = "P",
     .help = "Draw among the likeliest tokens that have this probability", .fallback = "1",
     .bounds = up_to_one, .commands = in_generate},
  };
}

std::vector<Option> check_options() {
  return {
    {.name = "full", .field = &Settings::full,
     .help = "Check the GPU with short trainings, and write a report.\n"
             "--timeout then replaces each case's own time limit", .fallback = "false",
     .excludes = "case", .scope = Scope::launch, .commands = in_doctor},
    {.name = "only", .field = &Settings::only, .argument = "WORD,...",
     .help = "The parts, models or precisions that --full checks [all]",
     .scope = Scope::launch, .commands = in_doctor},
    {.name = "case", .field = &Settings::case_name, .argument = "NAME",
     .help = "Run one case of --full in this job, as under a debugger",
     .excludes = "full", .scope = Scope::launch, .commands = in_doctor},
  };
}

std::vector<Option> rank_options() {
  return {
    {.name = "device", .field = one_of(&Settings::device, {
       {"auto", std::nullopt}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}}),
     .help = "The kind of device that computes", .fallback = "auto",
     .scope = Scope::rank, .commands = in_all, .on_resume = OnResume::free},
    {.name = "precision", .field = one_of(&Settings::precision, {
       {"fp32", Precision::fp32}, {"tf32", Precision::tf32}, {"bf16", Precision::bf16}}),
     .help = "The arithmetic; tf32 needs a GPU", .fallback = "fp32", .commands = in_all},
    {.name = "threads", .field = &Settings::threads, .argument = "N",
     .help = "Compute threads per rank; 0: its share of the cores", .fallback = "0",
     .bounds = {0, 1024}, .scope = Scope::rank, .commands = in_all, .on_resume = OnResume::free},
    {.name = "collective", .field = one_of(&Settings::collective, {
       {"auto", Collective::automatic}, {"ring", Collective::ring}, {"shared", Collective::shared},
       {"mpi", Collective::mpi}, {"nccl", Collective::nccl}}),
     .help = "The all-reduce algorithm for gradients", .fallback = "auto",
     .commands = in_all, .on_resume = OnResume::free},
    {.name = "compress", .field = one_of(&Settings::compress, {
       {"none", Compression::none}, {"bf16", Compression::bf16}}),
     .help = "The type that gradients are rounded to for sending", .fallback = "none"},
    {.name = "update", .field = one_of(&Settings::update, {
       {"auto", UpdateMode::automatic}, {"replicated", UpdateMode::replicated},
       {"sharded", UpdateMode::sharded}}),
     .help = "Whether every rank updates all weights, or only its shard", .fallback = "auto",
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
     .help = "Local SGD: average the ranks' weights every K steps", .fallback = "1",
     .bounds = {1, 1e6}},
    {.name = "staleness", .field = &Settings::staleness, .argument = "STEPS",
     .help = "Apply each average this many steps later, while it travels", .fallback = "0",
     .bounds = {0, 1000}, .on_resume = OnResume::free},
    {.name = "outer-lr", .field = &Settings::outer_lr, .argument = "X",
     .help = "The rate of an outer optimizer for --sync-every [1]",
     .bounds = fits_float, .on_resume = OnResume::free},
    {.name = "outer-momentum", .field = &Settings::outer_momentum, .argument = "X",
     .help = "Its Nesterov momentum [0.5]", .bounds = below_one, .on_resume = OnResume::free},
  };
}

std::vector<Option> run_options() {
  return {
    {.name = "out", .field = &Settings::out, .argument = "DIR",
     .help = "The run's folder, where it resumes [a new one under runs/]",
     .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "config", .field = &Settings::config, .argument = "FILE",
     .help = "Options from a TOML file, such as a run's own",
     .scope = Scope::launch, .commands = in_train | in_data, .on_resume = OnResume::free,
     .roles = names_input},
    {.name = "log-every", .field = &Settings::log_every, .argument = "STEPS",
     .help = "Steps between lines of metrics.jsonl", .fallback = "10",
     .bounds = positive, .on_resume = OnResume::free},
    {.name = "checkpoint-every",
     .field = Parser{read_checkpoint_every, {"auto, a number of steps", valid_durations}},
     .argument = "STEPS|DURATION",
     .help = "How often to save; auto: in 1% of the time; 0: only when stopped", .fallback = "auto",
     .on_resume = OnResume::free},
    {.name = "keep-checkpoints", .field = &Settings::keep_checkpoints, .argument = "N",
     .help = "How many recent checkpoints to keep, besides the best", .fallback = "3",
     .bounds = positive, .on_resume = OnResume::free},
    {.name = "monitor", .field = one_of(&Settings::monitor, {
       {"loss", MonitoredMetric::loss}, {"accuracy", MonitoredMetric::accuracy}}),
     .help = "The validation metric that says what is best", .fallback = "loss"},
    {.name = "patience", .field = &Settings::patience, .argument = "N",
     .help = "End after this many evaluations that are no better [never]",
     .on_resume = OnResume::free},
    {.name = "stop-at-step", .field = &Settings::stop_at_step, .argument = "N",
     .help = "Save and exit with code 75 on reaching this step",
     .bounds = positive, .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "max-time", .field = duration_in(&Settings::max_time), .argument = "DURATION",
     .help = "Save and exit with code 75 after this long",
     .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "timeout", .field = duration_in(&Settings::timeout), .argument = "DURATION",
     .help = "The longest that a rank waits or stalls", .fallback = "10m",
     .commands = in_all | in_stop | in_export, .on_resume = OnResume::free},
    {.name = "heartbeat-timeout", .field = duration_in(&Settings::heartbeat_timeout),
     .argument = "DURATION", .help = "A rank that is silent for this long is lost", .fallback = "15s",
     .commands = in_all, .on_resume = OnResume::free},
    {.name = "trace", .field = &Settings::trace,
     .help = "Write trace.json, a timeline of all ranks", .fallback = "false",
     .scope = Scope::launch, .on_resume = OnResume::free},
    {.name = "profile", .field = &Settings::profile,
     .help = "Time each operation, and print a table", .fallback = "false",
     .scope = Scope::launch, .on_resume = OnResume::free},
  };
}

// clang-format on

}  // namespace

std::span<const OptionGroup> option_groups() {
  static const std::vector<OptionGroup> groups{{"Model", model_options()},
                                               {"Data", with_role(reads_data, data_options())},
                                               {"Length", with_role(in_recipes, length_options())},
                                               {"Update", with_role(in_recipes, update_options())},
                                               {"Output", output_options()},
                                               {"Checks", check_options()},
                                               {"Ranks", rank_options()},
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

std::string with_dashes(std::string_view identifier) {
  std::string word(identifier);
  std::ranges::replace(word, '_', '-');
  return word;
}

const Option* find_option(std::string_view name) {
  for (const Option* option : all_options()) {
    if (option->name == name) return option;
  }
  return nullptr;
}

const Option* find_negated_flag(std::string_view name) {
  const Option* const option = name.starts_with("no-") ? find_option(name.substr(3)) : nullptr;
  return option != nullptr && option->kind() == Kind::flag ? option : nullptr;
}

}  // namespace lockstep::app
