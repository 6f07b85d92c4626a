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

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "train/reports.hpp"

namespace lockstep {
namespace {

const char* name_of(Ending ending) {
  constexpr std::array names{"finished",  "patience", "step", "request",
                             "interrupt", "signal",   "time", "callback"};
  return name_in(names, ending);
}

/// Each rank's peak resident memory. getrusage would count that of the process that started it too.
std::vector<double> gather_peak_rss_mib(Communicator& communicator) {
  const std::optional<std::int64_t> kib = process_status(getpid(), "VmHWM:");
  return all_gather_value(communicator, kib ? static_cast<double>(*kib) / 1024 : std::nan(""));
}

Json summary_of(const FitResult& result, const RunState& state,
                const std::vector<double>& peak_rss_mib) {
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
  // They are text, because many readers of JSON round numbers to 53 bits.
  for (const std::uint64_t hash : result.replica_hashes) {
    summary["replica_hashes"].push_back(fmt::format("{:016x}", hash));
  }
  summary["peak_rss_mib"] = peak_rss_mib;
  summary["ending"] = name_of(result.ending);
  return summary;
}

void write_json(const RunFolder& folder, std::string_view name, const Json& object) {
  folder.publish(
      name, [&](const auto& path) { io::write_atomically(path, dump_json(object, 2) + '\n'); });
}

}  // namespace

RunFolder::Files files_to_keep(const data::Source& source, const FitOptions& options) {
  RunFolder::Files files = options.files;
  data::Encoding encoding = source.encoding();
  if (options.validation) encoding.transforms = options.validation->encoding().transforms;
  if (encoding.table || encoding.storage || encoding.field || !encoding.classes.empty() ||
      !encoding.transforms.empty()) {
    files.try_emplace(std::string(RunFolder::encoding_file), data::to_json(encoding));
  }
  return files;
}

FitResult result_of(Run& run, Ending ending, const std::vector<std::uint64_t>& replica_hashes) {
  const RunState& state = run.state();
  return {.ending = ending,
          .steps = state.step.number,
          .skipped_steps = state.skipped_steps,
          .examples_seen = state.examples_seen,
          .train_loss = state.train_loss,
          .validation = state.evaluations.latest,
          .best = state.evaluations.best,
          .median_step_ms = state.speed.median_step_ms,
          .examples_per_second = state.speed.examples_per_second,
          .step_split_ms = state.speed.split,
          .replica_hashes = replica_hashes,
          .out = run.path()};
}

void write_outcome(Trainer& trainer, Run& run, const FitOptions& options, const FitResult& result,
                   const Stop& stop, std::optional<std::int64_t> model_step,
                   std::optional<std::int64_t> graph_replays) {
  if (run.path().empty()) return;
  Communicator& communicator = trainer.strategy().communicator();
  const auto write = [&](const std::function<void(RunFolder&)>& files) {
    on_rank_0(communicator, Wait::for_disk, [&] {
      try {
        files(*run.folder());
      } catch (const std::runtime_error& error) {
        // By now this is no fault of the options, whatever was thrown.
        fail("{}\nMend that, and launch the same command to go on.", error.what());
      }
    });
  };
  if (result.stopped()) {
    return write([&](RunFolder& folder) {
      write_json(folder, RunFolder::stopped_file,
                 {{"format_version", 1},
                  {"reason", name_of(result.ending)},
                  {"detail", stop.cause},
                  {"step", result.steps}});
    });
  }

  TensorMap model = communicator.rank() == 0 ? trainer.variables() : TensorMap();
  write([&](RunFolder& folder) {
    Json record = folder.prepare_to_save();
    folder.publish(RunFolder::model_file, [&](const auto& path) {
      io::write_safetensors(path, std::exchange(model, {}));
    });
    record["state"] = to_json(run.state());
    if (model_step) record["model_step"] = *model_step;
    folder.publish(RunFolder::record_file, [&](const auto& path) { write_record(path, record); });
  });
  const std::vector<double> peaks = gather_peak_rss_mib(communicator);
  write([&](RunFolder& folder) {
    Json summary = summary_of(result, run.state(), peaks);
    if (graph_replays) summary["graph_replays"] = *graph_replays;
    summary["failures"] = run.failures().count;
    summary["seconds_lost_to_failures"] = run.failures().seconds;
    summary["best"] = nullptr;
    if (const std::optional<Best>& best = result.best) {
      const std::string metric = "val_" + options.monitor.metric;
      const auto file = folder.checkpoints().path_of(best->step) / CheckpointStore::model_file;
      const Json name = file.lexically_relative(folder.path()).string();
      summary["best"] = {{"step", best->step},
                         {"metric", metric},
                         {"value", best->value},
                         {"model", is_there(file) ? name : Json()}};
      if (is_there(file) && best->step != result.steps && !model_step) {
        trainer.strategy().print(fmt::format("the best {} was {:#.4g}, after step {}: {}", metric,
                                             best->value, best->step, file.string()));
      }
    }
    write_json(folder, RunFolder::summary_file, summary);
  });
}

FitResult report_already_finished(Trainer& trainer, Run& run) {
  const StepInfo& step = run.state().step;
  trainer.strategy().print(
      fmt::format("the run in {} is already finished, after {}. Give {} to extend it.",
                  run.path().string(), plural(step.number, "step"),
                  step.is_last ? "more epochs or steps" : "more `Monitor::patience`"));
  return result_of(run, step.is_last ? Ending::finished : Ending::patience,
                   trainer.check_replicas());
}

}  // namespace lockstep
