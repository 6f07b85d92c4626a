// Translates train_app's settings into the option structs of the library: those of the job and the
// trainer, the learning rate schedule, and those for reading data.
#include <algorithm>
#include <cmath>

#include <lockstep/data/sampler.hpp>
#include <lockstep/models/torch_module.hpp>

#include "app/resolve.hpp"
#include "core/fail.hpp"
#include "data/files/array_keys.hpp"

namespace lockstep::app {
namespace {

/// The default micro-batch of --exact. It decides the order of additions, so it must not depend on
/// the number of ranks.
constexpr std::int64_t exact_micro_batch = 16;

std::int64_t steps_in(double epochs, const Settings& settings, const data::Source& source) {
  if (epochs == 0) return 0;
  if (source.size() == data::Source::endless) {
    reject(
        "{} data is endless, so it has no epochs.\nGive --steps and --warmup-steps in their place.",
        source.name());
  }
  const data::Sampler sampler(source.size(), {.batch_size = settings.batch_size});
  return std::llround(std::min(epochs * static_cast<double>(sampler.steps_per_epoch()), 1e18));
}

// Steps and epochs exclude each other, so one term of each sum is zero.

std::int64_t length_of(const Settings& settings, const data::Source& source) {
  return settings.steps + steps_in(static_cast<double>(settings.epochs), settings, source);
}

std::int64_t warmup_of(const Settings& settings, const data::Source& source) {
  return settings.warmup_steps + steps_in(settings.warmup_epochs, settings, source);
}

data::Transforms transforms_of(std::string_view option, const std::string& list) {
  try {
    return list.empty() || list == "none" ? data::Transforms() : data::Transforms(list);
  } catch (const InputError& error) {
    reject("{}: {}", option, error.what());
  }
}

data::TableOptions table_options_of(const Settings& settings) {
  return {.label_columns = settings.label_key,
          .drop_columns = settings.drop_columns,
          .category_columns = settings.category_columns,
          .number_columns = settings.number_columns,
          .scaling = settings.scale.value_or(data::Scaling::standard),
          .input_shape = Shape(settings.input_shape),
          .missing = settings.missing,
          .most_bad_rows = settings.skip_bad,
          .keep_columns = settings.keep_columns,
          .separator = settings.separator,
          .decimal = settings.decimal,
          .header = settings.header};
}

/// Whether --scale says that arrays hold pixels. Tables take it through their own options.
std::optional<bool> pixels_of(const Settings& settings) {
  if (!settings.scale || settings.scale == data::Scaling::standard) return std::nullopt;
  return settings.scale == data::Scaling::pixels;
}

/// Tells the readers what the model says of its inputs. Those of the data are the model's by name,
/// or else by position.
void describe_inputs(const Resolved& resolved, data::OpenOptions& options) {
  const std::vector<std::string>& names = resolved.architecture.input_names();
  const models::TorchModule* module = resolved.architecture.torch_module();
  if (module != nullptr) options.model_output = module->output_shape();
  std::vector<bool>& holds_ids = options.holds_ids;
  for (const std::string& key : data::input_keys({.input_key = resolved.settings.input_key})) {
    const auto named = std::ranges::find(names, key);
    const std::size_t input = named != names.end() ? named - names.begin() : holds_ids.size();
    holds_ids.push_back(input < std::max<std::size_t>(names.size(), 1) &&
                        resolved.architecture.takes_ids(input));
    if (module != nullptr && input < names.size())
      options.model_inputs.push_back(module->inputs()[input].shape);
  }
}

models::Objective objective_of(const Settings& settings, const data::Encoding& encoding) {
  models::Objective objective{.loss = settings.loss,
                              .label_smoothing = static_cast<float>(settings.label_smoothing),
                              .class_weights = settings.class_weights,
                              .masked = !settings.mask_key.empty() || settings.mask_nan};
  for (const data::Target& target : encoding.targets) {
    objective.label_scales.push_back(static_cast<float>(target.scale));
  }
  if (encoding.field) objective.label_shape = encoding.field->shape;
  return objective;
}

}  // namespace

StrategyOptions strategy_options(const Settings& settings) {
  return {.device = settings.device,
          .precision = settings.precision,
          .threads = settings.exact && settings.threads == 0 && settings.device != DeviceKind::cuda
                         ? 1
                         : static_cast<int>(settings.threads),
          .communicator = {.collective = settings.collective,
                           .timeout = settings.timeout,
                           .heartbeat_timeout = settings.heartbeat_timeout},
          .same_kernels = settings.exact};
}

LoraOptions lora_options(const Settings& settings) {
  return {settings.lora, settings.lora_alpha, settings.lora_targets, settings.base};
}

TrainerOptions trainer_options(const Settings& settings) {
  TrainerOptions options{.seed = static_cast<std::uint64_t>(settings.seed),
                         .micro_batch = settings.micro_batch,
                         .clip_norm = settings.clip_norm,
                         .init = settings.init,
                         .init_anew = settings.init_anew,
                         .batch_norm = settings.batch_norm,
                         .freeze = settings.freeze,
                         .train_only = settings.train_only,
                         .recompute = settings.recompute,
                         .update = settings.update,
                         .compression = settings.compress,
                         .exact = settings.exact,
                         .sync_every = settings.sync_every,
                         .staleness = settings.staleness,
                         .ema = settings.ema,
                         .lora = lora_options(settings)};
  if (options.exact && options.micro_batch == 0) options.micro_batch = exact_micro_batch;
  if (settings.outer_lr >= 0) options.outer_lr = settings.outer_lr;
  if (settings.outer_momentum >= 0) options.outer_momentum = settings.outer_momentum;
  return options;
}

models::Task task_of(const Resolved& resolved, const data::Encoding& encoding) {
  const Settings& settings = resolved.settings;
  models::Task task{.input = encoding.input, .objective = objective_of(settings, encoding)};
  if (resolved.values.has("dropout")) task.dropout = static_cast<float>(settings.dropout);
  if (settings.language_model) {
    task.classes = resolved.language.vocabulary;
    return task;
  }
  task.inputs = {{encoding.input_name.empty() ? "input" : encoding.input_name, encoding.input}};
  for (const data::Encoding& more : encoding.more_inputs) {
    task.inputs.push_back({more.input_name, more.input});
  }
  if (settings.classes > 0) {
    task.classes = settings.classes;
  } else if (encoding.field && settings.loss != models::Loss::cross_entropy) {
    // A family ends in a linear layer, which gives the whole field.
    const bool is_flat = !resolved.architecture.family().empty();
    task.classes = is_flat ? encoding.field->shape.elements() : encoding.field->channels;
  }
  return task;
}

void fit_warmup_to_run(Resolved& resolved, const data::Source& source) {
  if (resolved.given.has("warmup-steps") || resolved.given.has("warmup-epochs")) return;
  const Settings& settings = resolved.settings;
  const std::int64_t length = length_of(settings, source);
  const bool asked_for_constant =
      resolved.given.has("schedule") && settings.schedule == optim::Decay::constant;
  std::int64_t steps = asked_for_constant ? 0 : std::min(warmup_of(settings, source), length / 10);
  if (settings.scale_lr > 0) {
    // Five epochs, as in Goyal et al., "Accurate, large minibatch SGD", 2017. A single step would
    // already be at the peak.
    const bool endless = source.size() == data::Source::endless;
    const std::int64_t wanted = endless ? length : steps_in(5, settings, source);
    steps = std::max({steps, std::min(wanted, length / 10), std::min<std::int64_t>(length, 2)});
  }
  resolved.derive("warmup-steps", steps);
}

double rate_scale(const Settings& settings) {
  if (settings.scale_lr == 0) return 1;
  return static_cast<double>(settings.batch_size) / static_cast<double>(settings.scale_lr);
}

Settings with_scaled_rates(Settings settings) {
  settings.lr *= rate_scale(settings);
  settings.min_lr *= rate_scale(settings);
  return settings;
}

optim::Schedule schedule_of(const Settings& settings, const data::Source& source) {
  const std::int64_t length = length_of(settings, source);
  optim::Schedule schedule{.decay = settings.schedule,
                           .warmup_steps = warmup_of(settings, source),
                           .min_lr = settings.min_lr};
  if (schedule.decay != optim::Decay::step) return schedule;
  schedule.factor = settings.lr_decay;
  for (const std::int64_t milestone : settings.lr_milestones) {
    schedule.milestones.push_back(settings.steps > 0
                                      ? milestone
                                      : steps_in(static_cast<double>(milestone), settings, source));
  }
  if (schedule.milestones.empty()) schedule.milestones = {length - length / 2, length - length / 4};
  return schedule;
}

data::Transforms training_transforms(const Settings& settings) {
  return transforms_of("--augment", settings.augment);
}

data::Transforms evaluation_transforms(const Settings& settings) {
  if (settings.val_transform.empty()) return training_transforms(settings).for_evaluation();
  return transforms_of("--val-transform", settings.val_transform);
}

data::OpenOptions open_options(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  const bool has_classes = settings.loss == models::Loss::cross_entropy;
  data::OpenOptions options{.labels = settings.labels,
                            .classes = has_classes ? settings.classes : 0,
                            .targets = has_classes ? data::Targets::classes : data::Targets::values,
                            .unit_targets = settings.loss == models::Loss::bce,
                            .input_key = settings.input_key,
                            .mask_key = settings.mask_key,
                            .mask_nan = settings.mask_nan,
                            .fill_inputs = settings.fill_inputs,
                            .raw_values = settings.raw_values,
                            .windows = {settings.time_axis, settings.history, settings.lead},
                            .autoencoder = settings.autoencoder,
                            .text_encoding = settings.encoding,
                            .layout = settings.layout,
                            .pixels = pixels_of(settings),
                            .standardize = settings.scale == data::Scaling::standard,
                            .input_type = settings.input_type,
                            .input_shape = Shape(settings.input_shape),
                            .grid_axes = resolved.architecture.grid_axes(),
                            .table = table_options_of(settings),
                            .shard_by = settings.shard_by,
                            .chunk_cache = settings.chunk_cache};
  describe_inputs(resolved, options);
  if (settings.first_label >= 0) options.first_label = settings.first_label;
  if (!settings.label_key.empty()) options.label_key = settings.label_key.front();
  return options;
}

}  // namespace lockstep::app
