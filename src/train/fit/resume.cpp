#include "train/fit/resume.hpp"

#include <optional>
#include <string>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/checkpoints/patience.hpp"
#include "train/fit/identity.hpp"
#include "train/fit/saved_state.hpp"

namespace lockstep {
namespace {

/// From a saved state, or from the start of the sampler's `first_epoch`.
FitState state_from(const Json& saved, const data::Sampler& sampler, const FitOptions& options,
                    std::int64_t first_epoch = 0) {
  std::vector<std::int64_t> start = sampler.start().numbers();
  start.front() = first_epoch;
  FitState state{.position = sampler.position_from(start)};
  if (!saved.is_null()) restore_state(saved, sampler, state);
  const std::int64_t end_epoch =
      state.position.epoch() + options.epochs - state.step.whole_epochs();
  // With whole files or hosts as shards, the steps of an epoch depend on the ranks.
  state.total_steps = options.steps > 0
                          ? options.steps
                          : state.step.number + sampler.steps_until(state.position, end_epoch);
  state.step.is_last = state.step.number >= state.total_steps;
  if (sampler.examples() != data::Source::endless) {
    state.total_epochs =
        options.steps > 0 ? ceil_div(options.steps, sampler.steps_per_epoch()) : options.epochs;
  }
  return state;
}

/// The options' files, and what a predictor must know to treat examples as validation does.
RunFolder::Files files_of(const data::Source& source, const FitOptions& options) {
  RunFolder::Files files = options.files;
  data::Encoding encoding = source.encoding();
  if (options.validation) encoding.transforms = options.validation->encoding().transforms;
  if (encoding.table || encoding.storage || !encoding.classes.empty() ||
      !encoding.transforms.empty()) {
    files.try_emplace(std::string(RunFolder::encoding_file), data::to_json(encoding));
  }
  return files;
}

/// Rank 0's reading of a run's folder. It changes nothing there before `begin`.
class Survey {
 public:
  Survey(const Trainer& trainer, const data::Source& source, const data::Sampler& sampler,
         const FitOptions& options, RunFolder& folder)
      : strategy_(trainer.strategy()),
        folder_(folder),
        identity_(trainer, source, sampler, options) {
    if (!folder.holds_run()) return;
    CheckpointStore& store = folder.checkpoints();
    manifest_ = store.find_newest();
    read_run_record();
    for (const Json* const record : {&record_, &manifest_}) {
      if (!record->is_null()) identity_.require_same(*record, has_progress(folder.path()));
    }
    if (record_.contains("state") && folder.has(RunFolder::summary_file) &&
        folder.has(RunFolder::model_file)) {
      const FitState last = state_from(record_.at("state"), sampler, options);
      finished_ = last.step.is_last || is_out_of_patience(last, options.monitor);
      if (finished_ && last.step.number != store.newest()) manifest_ = nullptr;
    }
    if (manifest_.is_null() && !finished_) require_nothing_to_lose();
    for (const std::string& line : store.damage()) strategy_.print(line);
  }

  /// What all ranks need to know.
  std::string findings() const {
    const Json& source = finished_ ? record_ : manifest_;
    return Json{{"state", source.is_null() ? Json() : source.at("state")},
                {"finished", finished_},
                {"has_checkpoint", !manifest_.is_null()}}
        .dump();
  }

  /// Lays what was saved over a trainer's state. A finished run may have only its model, and that
  /// may be better than its last checkpoint's.
  void read_into(TensorMap& state) const {
    TensorMap saved =
        finished_ ? io::read_safetensors(folder_ / RunFolder::model_file) : TensorMap();
    if (!manifest_.is_null()) saved.merge(folder_.checkpoints().read());
    if (!finished_) identity_.require_same_batch_norm(manifest_, saved);
    saved.merge(state);
    state = std::move(saved);
  }

  void begin(const FitState& state, const RunFolder::Files& files) const {
    const std::int64_t step = state.step.number;
    folder_.begin(identity_.to_json(), files, state.postponed ? step - 1 : step);
    if (record_.is_null()) return;
    strategy_.print(step > 0 ? fmt::format("resuming from step {}: {}", step,
                                           folder_.checkpoints().path_of(step).string())
                             : fmt::format("{} has no checkpoint yet, so the run starts again",
                                           folder_.path().string()));
    if (identity_.length() == identity_.length_of(record_)) return;
    strategy_.print(fmt::format(
        "the run is extended from {} to {} steps, so its schedule has changed: the learning rate "
        "now follows that of the longer run",
        identity_.length_of(record_), identity_.length()));
  }

 private:
  /// A checkpoint's manifest says the same, and can stand in.
  void read_run_record() {
    try {
      record_ = read_record(folder_ / RunFolder::record_file);
    } catch (const Damaged& how) {
      if (manifest_.is_null()) {
        reject(
            "{} already holds a run, or files named like a run's, and it cannot be resumed: {}.\n"
            "Give --out another folder, or remove this one.",
            folder_.path().string(), how.what());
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
        "Start a new run from its {} with --init and another --out.",
        folder_.path().string(), RunFolder::model_file);
  }

  const Strategy& strategy_;
  RunFolder& folder_;
  Identity identity_;
  /// Null where the folder has none.
  Json record_;
  Json manifest_;
  bool finished_ = false;
};

void restore_trainer(Trainer& trainer, const std::optional<Survey>& survey, bool has_checkpoint,
                     const FitState& state) {
  TensorMap tensors = has_checkpoint ? TensorMap() : trainer.state();
  on_thread_of_rank_0(trainer.strategy().communicator(), [&] { survey->read_into(tensors); });
  try {
    trainer.restore(tensors);
  } catch (const InputError& error) {
    reject("{} holds a run of another model: {}", state.result.out.string(), error.what());
  }
}

void report_finished(Trainer& trainer, FitState& state) {
  state.result.replica_hashes = trainer.check_replicas();
  if (!state.step.is_last) state.result.ending = Ending::patience;
  trainer.strategy().print(
      fmt::format("the run in {} is already finished, after {}. Give {} to extend it.",
                  state.result.out.string(), plural(state.step.number, "step"),
                  state.step.is_last ? "more epochs or steps" : "more --patience"));
}

}  // namespace

OpenRun open_run(Trainer& trainer, const data::Source& source, const data::Sampler& sampler,
                 const FitOptions& options, BadExamples& bad_examples, std::int64_t first_epoch) {
  if (options.out.empty()) return {.state = state_from(Json(), sampler, options, first_epoch)};
  Communicator& communicator = trainer.strategy().communicator();
  OpenRun run;
  std::optional<Survey> survey;
  on_thread_of_rank_0(communicator, [&] {
    run.folder = std::make_unique<RunFolder>(options.out, options.number_out);
    survey.emplace(trainer, source, sampler, options, *run.folder);
  });

  const Json found = Json::parse(communicator.broadcast_text(survey ? survey->findings() : ""));
  FitState& state = run.state = state_from(found.at("state"), sampler, options, first_epoch);
  state.result.out = communicator.broadcast_text(run.folder ? run.folder->path().string() : "");
  run.was_finished = found.at("finished");
  if (!run.was_finished) bad_examples.restore(state.bad_examples);
  if (state.step.number > 0) restore_trainer(trainer, survey, found.at("has_checkpoint"), state);

  if (run.was_finished) {
    report_finished(trainer, state);
  } else {
    patiently_on_rank_0(communicator, [&] { survey->begin(state, files_of(source, options)); });
  }
  return run;
}

}  // namespace lockstep
