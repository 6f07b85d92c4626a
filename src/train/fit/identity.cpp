// Runs keep these names and values, so a change of wording would stop them from resuming.
#include "train/fit/identity.hpp"

#include <algorithm>
#include <array>
#include <sstream>
#include <string>
#include <utility>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "optim/update.hpp"
#include "train/policy.hpp"

namespace lockstep {
namespace {

constexpr const char* first_weights = "the start (--init)";
constexpr const char* random_weights = "random weights";

std::string describe(const data::Source* source) {
  if (source == nullptr) return "none";
  std::vector<std::string> fields;
  for (const data::Field& field : source->fields()) {
    fields.push_back(fmt::format("{} {}", to_string(field.dtype), to_string(field.shape)));
  }
  const bool endless = source->size() == data::Source::endless;
  return fmt::format("{} examples ({}; fingerprint {:016x})",
                     endless ? "endless" : fmt::to_string(source->size()), fmt::join(fields, ", "),
                     source->fingerprint());
}

std::string describe_weights(const std::filesystem::path& init) {
  std::vector<std::string> checksums;
  for (const auto& file : io::weight_files(init)) checksums.push_back(checksum_of_file(file));
  return fmt::format("a file with checksum {}", fmt::join(checksums, "+"));
}

std::string describe_combining(const TrainerOptions& options) {
  if (options.exact)
    return fmt::format(", on exact sums of micro-batches of {}", options.micro_batch);
  if (options.sync_every > 1) return fmt::format(", averaged every {} steps", options.sync_every);
  return options.compression == Compression::none ? "" : ", on sums of bf16";
}

std::vector<Setting> settings_of(const Trainer& trainer, const data::Source& source,
                                 const FitOptions& options) {
  constexpr std::array decays{"constant", "step", "cosine"};
  constexpr std::array shardings{"example", "file", "host"};
  const TrainerOptions& own = trainer.options();
  const optim::Schedule& schedule = options.schedule;
  const Monitor& monitor = options.monitor;
  return {
      {"the training data", describe(&source)},
      {"the validation data", describe(options.validation.get())},
      {first_weights, own.init.empty() ? random_weights : describe_weights(own.init)},
      {"the seed", fmt::to_string(own.seed)},
      {"the optimizer", optim::describe(trainer.optimizer()) + describe_combining(own)},
      {"clip_norm", fmt::to_string(own.clip_norm)},
      {"freeze", fmt::format("[{}]", fmt::join(own.freeze, ", "))},
      {"compression", own.compression == Compression::none ? "none" : "bf16"},
      {"batch_size", fmt::to_string(options.batch_size)},
      {"shuffle", fmt::to_string(options.shuffle)},
      {"shard_by", shardings.at(static_cast<std::size_t>(options.shard_by))},
      {"the schedule", decays.at(static_cast<std::size_t>(schedule.decay))},
      {"min_lr", fmt::to_string(schedule.min_lr)},
      {"the schedule's factor", fmt::to_string(schedule.factor)},
      {"the best evaluation",
       fmt::format("the {} {}", monitor.higher_is_better ? "highest" : "lowest", monitor.metric)},
      {"warmup_steps", fmt::to_string(schedule.warmup_steps), true},
      {"the list of milestones", fmt::format("[{}]", fmt::join(schedule.milestones, ", ")), true},
  };
}

Setting batch_norm_setting(const TrainerOptions& options) {
  const bool local = batch_norm_of(options) == BatchNorm::local;
  return {"batch norm (which --micro-batch makes local)", local ? "local" : "sync"};
}

/// As a record holds it, which has no bytes that are not UTF-8.
std::string as_recorded(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

/// Of texts with several lines, such as a model file, the first that differ.
std::pair<std::string, std::string> difference(const std::string& then, const std::string& now) {
  if (then.find('\n') == std::string::npos || now.find('\n') == std::string::npos) {
    return {then.substr(0, then.find('\n')), now.substr(0, now.find('\n'))};
  }
  std::istringstream old_lines(then);
  std::istringstream new_lines(now);
  std::string old_line;
  std::string new_line;
  while (old_line == new_line && (old_lines || new_lines)) {
    if (!std::getline(old_lines, old_line)) old_line = "its end";
    if (!std::getline(new_lines, new_line)) new_line = "its end";
  }
  return {"one with " + old_line, "one with " + new_line};
}

std::string describe_length(std::int64_t epochs, std::int64_t steps) {
  return steps > 0 ? fmt::format("--steps {}", steps) : fmt::format("--epochs {}", epochs);
}

}  // namespace

Identity::Identity(const Trainer& trainer, const data::Source& source, const data::Sampler& sampler,
                   const FitOptions& options)
    : sampler_(sampler),
      options_(options),
      settings_(options.settings),
      batch_norm_(batch_norm_setting(trainer.options())) {
  // The first difference is shown, so causes come before effects, and the user's names before ours.
  for (Setting& setting : settings_of(trainer, source, options)) {
    settings_.push_back(std::move(setting));
  }
  std::ranges::stable_partition(settings_, [](const Setting& one) { return !one.follows_length; });
}

Json Identity::to_json() const {
  Json record{{"length", {{"epochs", options_.epochs}, {"steps", options_.steps}}}};
  for (const Setting& setting : settings_) record["settings"][setting.name] = setting.value;
  record["settings"][batch_norm_.name] = batch_norm_.value;
  return record;
}

std::int64_t Identity::length() const {
  return options_.steps + options_.epochs * sampler_.steps_per_epoch();
}

std::int64_t Identity::length_of(const Json& record) const {
  const Json& length = record.at("length");
  return length.at("steps").get<std::int64_t>() +
         length.at("epochs").get<std::int64_t>() * sampler_.steps_per_epoch();
}

void Identity::require(const Json& record, const Setting& setting) const {
  // The release that started the run may not have had it.
  const std::string now = as_recorded(setting.value);
  const std::string then = record.at("settings").value(setting.name, now);
  if (then == now) return;
  const auto [old_value, new_value] = difference(then, now);
  reject(
      "{} holds a run in which {} is {}, and now it is {}.\n"
      "Give the same as before to resume that run, or another --out to start a new one.",
      options_.out.string(), setting.name, old_value, new_value);
}

void Identity::require_same_batch_norm(const Json& record, const TensorMap& state) const {
  const auto is_statistic = [](const auto& entry) { return entry.first.ends_with("running_mean"); };
  if (std::ranges::any_of(state, is_statistic)) require(record, batch_norm_);
}

void Identity::require_same(const Json& record, bool has_weights) {
  for (Setting& setting : settings_) {
    if (has_weights && setting.name == first_weights && setting.value == random_weights) {
      setting.value = record.at("settings").value(setting.name, setting.value);
    }
    if (!setting.follows_length || length() == length_of(record)) require(record, setting);
  }
  if (length() >= length_of(record)) return;
  reject(
      "{} holds a run of {}, which {} would shorten.\n"
      "Give as many or more to resume it, and --stop-at-step to stop on the way.",
      options_.out.string(),
      describe_length(record.at("length").at("epochs"), record.at("length").at("steps")),
      describe_length(options_.epochs, options_.steps));
}

}  // namespace lockstep
