#include "checkpoint/run.hpp"

#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>

#include "checkpoint/identity.hpp"
#include "checkpoint/initial_weights.hpp"
#include "core/fail.hpp"
#include "runtime/agreement.hpp"
#include "step/state.hpp"

namespace lockstep {
namespace {

/// These settings are declared here, since only rank 0 can read the files. Once a run has weights
/// of its own, the first ones may be gone.
SettingsTable with_weights(SettingsTable settings, const TrainerOptions& options,
                           const RunFolder& folder) {
  settings.add(
      "init", "the checksum of `TrainerOptions::init`", checksum_of_weights(options.init),
      {.on_resume = has_progress(folder.path()) ? OnResume::same_if_given : OnResume::same});
  settings.add("lora.base", "the checksum of `LoraOptions::base`",
               checksum_of_weights(options.lora.base), {.on_resume = OnResume::same});
  return settings;
}

std::int64_t bytes_of_state(const TrainStep& step) {
  std::int64_t floats = padded_end(step.replica().parameters().saved());
  for (const optim::State& state : step.update().state()) floats += state.shape.elements();
  return floats * static_cast<std::int64_t>(sizeof(float));
}

}  // namespace

class Run::Contents {
 public:
  Contents(Context& context, RunFolder& folder, RunIdentity identity, const data::Sampler& sampler,
           const FitOptions& options)
      : context_(context), folder_(folder), identity_(std::move(identity)) {
    if (!folder.holds_run()) return;
    CheckpointStore& store = folder.checkpoints();
    manifest_ = store.find_newest();
    read_run_record();
    for (const Json* const record : {&record_, &manifest_}) {
      if (!record->is_null()) identity_.require_same(*record);
    }
    if (record_.contains("state") && folder.has(RunFolder::summary_file) &&
        folder.has(RunFolder::model_file)) {
      const RunState last = state_from(record_.at("state"), sampler, options);
      finished_ = last.step.is_last || last.evaluations.is_out_of_patience(options.monitor);
      if (finished_ && last.step.number != store.newest()) manifest_ = nullptr;
    }
    if (manifest_.is_null() && !finished_) require_nothing_to_lose();
    if (!manifest_.is_null() && !finished_) identity_.require_same_for_checkpoint(manifest_);
    for (const std::string& line : store.damage()) context.print(line);
  }

  /// What all ranks need to know.
  Json findings() const {
    const Json& source = finished_ ? record_ : manifest_;
    return {{"state", source.is_null() ? Json() : source.at("state")},
            {"finished", finished_},
            {"has_checkpoint", !manifest_.is_null()}};
  }

  /// A finished run may have only its model, and that may be better than its last checkpoint's.
  TensorMap read_tensors() const {
    if (!finished_) return folder_.checkpoints().read();
    TensorMap model = io::read_safetensors(folder_ / RunFolder::model_file);
    if (manifest_.is_null()) return model;
    TensorMap checkpoint = folder_.checkpoints().read();
    if (record_.contains("model_step")) return with_model(std::move(checkpoint), std::move(model));
    model.merge(checkpoint);
    return model;
  }

  /// The run's failures, with that of the last job if it has left no word of its end.
  Failures failures() const {
    Failures failures = Failures::of(record_);
    if (!folder_.has(RunFolder::record_file) || folder_.has(RunFolder::stopped_file) ||
        folder_.has(RunFolder::summary_file)) {
      return failures;
    }
    // Each job writes that file as it begins to train.
    const auto began = std::filesystem::last_write_time(folder_ / RunFolder::record_file);
    failures.add(std::chrono::file_clock::to_sys(began), manifest_);
    return failures;
  }

  void begin(const RunState& state, const Failures& failures, const RunFolder::Files& files,
             const RunFolder::Copies& copies) const {
    const std::int64_t step = state.step.number;
    Json identity = identity_.to_json();
    failures.note_in(identity);
    folder_.begin(identity, files, copies, state.postponed ? step - 1 : step,
                  manifest_.is_null() ? "" : manifest_.value("log_tail", ""));
    if (record_.is_null()) return;
    context_.print(step > 0 ? fmt::format("resuming from step {}: {}", step,
                                          folder_.checkpoints().path_of(step).string())
                            : fmt::format("{} has no checkpoint yet, so the run starts again",
                                          folder_.path().string()));
    if (identity_.length() == identity_.length_of(record_)) return;
    context_.print(fmt::format(
        "the run is extended from {} to {} steps, so its schedule has changed: the learning rate "
        "now follows that of the longer run",
        identity_.length_of(record_), identity_.length()));
  }

 private:
  /// If run.json is damaged, a checkpoint's manifest says the same.
  void read_run_record() {
    try {
      record_ = read_record(folder_ / RunFolder::record_file);
    } catch (const Damaged& how) {
      if (manifest_.is_null()) {
        // Without any of these, the files are someone else's, such as a downloaded model's.
        const bool is_ours =
            folder_.has(RunFolder::record_file) || folder_.has(RunFolder::checkpoints_folder);
        reject(
            "{} already holds a run, or files named like a run's, and it cannot be resumed: {}.\n"
            "Give `FitOptions::out` another folder{}.",
            folder_.path().string(), how.what(), is_ours ? ", or remove this one" : "");
      }
      record_ = manifest_;
      record_.erase("state");
    }
  }

  void require_nothing_to_lose() const {
    folder_.checkpoints().require_no_damage();
    if (!folder_.has(RunFolder::summary_file)) return;
    reject(
        "{} holds a finished run, and no checkpoint to go on from.\n"
        "Start a new run from its {} with `TrainerOptions::init` and another `FitOptions::out`.",
        folder_.path().string(), RunFolder::model_file);
  }

  Context& context_;
  RunFolder& folder_;
  RunIdentity identity_;
  /// These are run.json and the newest checkpoint's manifest, or null where the folder has none.
  Json record_;
  Json manifest_;
  bool finished_ = false;
};

Run::Run(TrainStep& step, const FitOptions& options, const SettingsTable& settings,
         const data::Sampler& sampler, std::int64_t first_epoch)
    : step_(step), communicator_(step.context().communicator), options_(options) {
  if (options.out.empty()) {
    state_ = state_from(Json(), sampler, options, first_epoch);
    return;
  }
  on_rank_0(communicator_, Wait::while_active, [&] {
    folder_ = std::make_unique<RunFolder>(options.out, options.number_out);
    RunIdentity identity(with_weights(settings, step.options(), *folder_), options,
                         sampler.steps_per_epoch());
    contents_ =
        std::make_unique<Contents>(step.context(), *folder_, std::move(identity), sampler, options);
  });
  const Json found =
      Json::parse(communicator_.broadcast_text(contents_ ? contents_->findings().dump() : ""));
  state_ = state_from(found.at("state"), sampler, options, first_epoch);
  was_finished_ = found.at("finished");
  has_checkpoint_ = found.at("has_checkpoint");
  path_ = communicator_.broadcast_text(folder_ ? folder_->path().string() : "");
  writer_.emplace(
      communicator_, [&step] { return collect_state(step); },
      folder_ ? &folder_->checkpoints() : nullptr, options.checkpoints.keep);
}

Run::~Run() = default;

void Run::restore() {
  if (state_.step.number == 0) return;
  TensorMap saved;
  on_rank_0(communicator_, Wait::while_active, [&] { saved = contents_->read_tensors(); });
  // A model alone has no optimizer state, so the present one stays.
  if (!has_checkpoint_) saved = with_model(collect_state(step_), std::move(saved));
  try {
    restore_state(step_, saved);
  } catch (const InputError& error) {
    reject("{} holds a run of another model: {}", path_.string(), error.what());
  }
}

void Run::begin(const RunFolder::Files& files) {
  if (!writer_) return;
  on_rank_0(communicator_, Wait::for_disk, [&] {
    failures_ = contents_->failures();
    contents_->begin(state_, failures_, files, options_.copies);
  });
  saved_at_ = std::chrono::steady_clock::now();
  state_bytes_ = bytes_of_state(step_);
  if (!Rescue::is_possible(step_)) return;
  rescue_.emplace(
      step_, state_,
      Rescue::Target{path_, communicator_.broadcast_text(folder_ ? folder_->lock().identity() : ""),
                     communicator_.broadcast_text(folder_ ? folder_->identity() : ""),
                     keeps_best()});
}

std::uint16_t Run::requests() {
  if (!folder_) return 0;
  folder_->lock().check();
  const CheckpointOptions& checkpoints = options_.checkpoints;
  if (writer_->poll() || !checkpoints.enabled || checkpoints.steps > 0) return 0;
  using Seconds = std::chrono::duration<double>;
  const Seconds interval = checkpoints.interval
                               ? Seconds(*checkpoints.interval)
                               : writer_->affordable_interval(state_bytes_, drain_time_);
  return std::chrono::steady_clock::now() - saved_at_ >= interval ? request::save : 0;
}

void Run::log(std::string_view line, std::string_view event) {
  if (rescue_) rescue_->log(line);
  if (folder_) folder_->log(line, event);
}

bool Run::keeps_best() const {
  return options_.checkpoints.enabled || options_.monitor.patience > 0;
}

bool Run::saves_after(const StepInfo& step) const {
  const CheckpointOptions& checkpoints = options_.checkpoints;
  return writer_ && checkpoints.enabled && checkpoints.steps > 0 &&
         step.is_multiple_of(checkpoints.steps);
}

bool Run::checkpoint_is_due(std::uint16_t requests) const {
  return (requests & request::save) != 0 || saves_after(state_.step) ||
         (writer_ && keeps_best() && state_.is_at_best());
}

void Run::save(std::uint16_t requests, std::chrono::duration<double> drain_time) {
  if ((requests & request::save) != 0) drain_time_ = drain_time;
  const bool only_for_best = (requests & request::save) == 0 && !saves_after(state_.step);
  start_saving(only_for_best);
}

void Run::save_last(bool finished) {
  if (!writer_) return;
  if (state_.step.number > 0 && (options_.checkpoints.enabled || !finished)) start_saving(false);
  writer_->wait();
  rescue_.reset();
}

void Run::start_saving(bool may_be_dropped) {
  saved_at_ = std::chrono::steady_clock::now();
  const auto notes = [folder = folder_.get(), saved = to_json(state_), time = unix_time()] {
    Json members = folder->prepare_to_save();
    members["state"] = saved;
    members["time"] = time;
    return members;
  };
  writer_->save({.step = state_.step.number,
                 .spared = state_.evaluations.best.value_or(Best{}).step,
                 .notes = notes,
                 .may_be_dropped = may_be_dropped});
}

}  // namespace lockstep
