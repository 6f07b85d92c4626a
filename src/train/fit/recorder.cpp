// What a run leaves when it ends. Programs read these files, so their keys stay as they are.
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "io/atomic_file.hpp"
#include "train/checkpoints/patience.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/run_folder.hpp"
#include "train/fit/saved_state.hpp"

namespace lockstep {
namespace {

const char* name_of(Ending ending) {
  constexpr std::array names{"finished",  "patience", "step", "request",
                             "interrupt", "signal",   "time", "callback"};
  return names.at(static_cast<std::size_t>(ending));
}

/// Each rank's peak resident memory. getrusage would count that of the process that started it too.
std::vector<double> gather_peak_rss_mib(Communicator& communicator) {
  std::vector<double> peaks(static_cast<std::size_t>(communicator.size()));
  const std::optional<std::int64_t> kib = process_status(getpid(), "VmHWM:");
  peaks.at(static_cast<std::size_t>(communicator.rank())) =
      kib ? static_cast<double>(*kib) / 1024 : std::nan("");
  communicator.all_gather(peaks);
  return peaks;
}

Json summarize(const FitState& state, const std::vector<double>& peak_rss_mib) {
  const FitResult& result = state.result;
  Json summary{{"format_version", 1},
               {"ranks", peak_rss_mib.size()},
               {"steps", result.steps},
               {"skipped_steps", result.skipped_steps},
               {"examples_seen", result.examples_seen},
               {"bad_examples", state.bad_examples.size()},
               {"train_loss", result.train_loss},
               {"val_loss", nullptr},
               {"val_accuracy", nullptr}};
  if (result.validation) {
    for (const auto& [name, value] : result.validation->metrics) summary["val_" + name] = value;
  }
  summary["val_examples"] = result.validation ? Json(result.validation->examples) : Json();
  summary["median_step_ms"] = result.median_step_ms;
  summary["examples_per_second"] = result.examples_per_second;
  const StepSplit& split = result.step_split_ms;
  summary["step_split_ms"] = {{"input", split.input},
                              {"compute", split.compute},
                              {"communication", split.communication},
                              {"waiting", split.waiting}};
  // As text, because many readers of JSON round numbers to 53 bits.
  for (const std::uint64_t hash : result.replica_hashes) {
    summary["replica_hashes"].push_back(fmt::format("{:016x}", hash));
  }
  summary["peak_rss_mib"] = peak_rss_mib;
  summary["ending"] = name_of(result.ending);
  return summary;
}

class Outcome final : public FitObserver {
 public:
  Outcome(Trainer& trainer, const FitOptions& options, RunFolder* folder)
      : trainer_(trainer), options_(options), folder_(folder) {}

  void on_finish(FitState& state) override {
    if (state.fault) return;
    if (state.result.stopped()) return write([&] { write_stopped(state); });
    TensorMap model = folder_ != nullptr ? trainer_.variables() : TensorMap();
    write([&] {
      Json record = folder_->prepare_to_save();
      io::write_safetensors(*folder_ / RunFolder::model_file, std::exchange(model, {}));
      record["state"] = save_state(state);
      if (state.model_step) record["model_step"] = *state.model_step;
      write_record(*folder_ / RunFolder::record_file, record);
    });
    const std::vector<double> peaks = gather_peak_rss_mib(trainer_.strategy().communicator());
    write([&] { write_summary(state, peaks); });
  }

 private:
  void write(const std::function<void()>& files) const {
    patiently_on_rank_0(trainer_.strategy().communicator(), [&] {
      try {
        files();
      } catch (const std::runtime_error& error) {
        // By now this is no fault of the options, whatever was thrown.
        fail("{}\nMend that, and launch the same command to go on.", error.what());
      }
    });
  }

  void write_json(std::string_view name, const Json& object) const {
    io::write_atomically(*folder_ / name,
                         object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  }

  void write_stopped(const FitState& state) const {
    write_json(RunFolder::stopped_file, {{"format_version", 1},
                                         {"reason", name_of(state.result.ending)},
                                         {"detail", state.cause},
                                         {"step", state.result.steps}});
  }

  void write_summary(const FitState& state, const std::vector<double>& peaks) const {
    Json summary = summarize(state, peaks);
    Json& entry = summary["best"];
    if (const std::optional<Best>& best = state.result.best) {
      const auto model = folder_->checkpoints().path_of(best->step) / CheckpointStore::model_file;
      entry = {{"step", best->step},
               {"metric", "val_" + options_.monitor.metric},
               {"value", best->value},
               {"model", is_there(model) ? Json(model.lexically_relative(folder_->path()).string())
                                         : Json()}};
      if (is_there(model) && !state.is_at_best() && !state.model_step) {
        trainer_.strategy().print(fmt::format("the best val_{} was {:#.4g}, after step {}: {}",
                                              options_.monitor.metric, best->value, best->step,
                                              model.string()));
      }
    }
    write_json(RunFolder::summary_file, summary);
  }

  Trainer& trainer_;
  const FitOptions& options_;
  RunFolder* folder_;
};

}  // namespace

std::unique_ptr<FitObserver> record_outcome(Trainer& trainer, const FitOptions& options,
                                            RunFolder* folder) {
  return std::make_unique<Outcome>(trainer, options, folder);
}

}  // namespace lockstep
