// A running job saves and prunes while this reads. A checkpoint appears and goes by one rename, and
// its weights never change, so it is enough to look again when one has gone.
#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/local_predictor.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "checkpoint/run_folder.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int most_attempts = 100;

/// One look at a run's folder.
class Snapshot {
 public:
  explicit Snapshot(const fs::path& run)
      : run_(run), store_(run / RunFolder::checkpoints_folder), steps_(store_.steps()) {}

  SavedWeights read(std::string_view checkpoint) {
    if (is_there(run_ / RunFolder::summary_file)) {
      if (checkpoint.empty()) return read_model();
      read_final_record();
    }
    const std::int64_t step = step_of(checkpoint);
    if (checkpoint.empty()) require_no_failure(step);
    if (std::ranges::count(steps_, step) > 0) return read_checkpoint(step);
    if (step == model_step_) return read_model();
    reject("{} has no checkpoint of step {}.\n{}", run_.string(), step, choices());
  }

  /// Whether a job has saved or pruned since.
  bool is_stale() const { return store_.steps() != steps_; }

 private:
  void read_final_record() {
    try {
      const Json record = read_record(run_ / RunFolder::record_file);
      // A job that extends the run has just begun.
      if (!record.contains("state")) return;
      final_state_ = record.at("state");
      model_step_ = record.value("model_step", final_state_.at("step").get<std::int64_t>());
    } catch (const Damaged& how) {
      reject("{} is damaged: {}.\nRestore that file.", run_.string(), how.what());
    }
  }

  void require_no_failure(std::int64_t step) const {
    const Json state = manifest_of(step).value("state", Json());
    if (!state.contains("failure")) return;
    reject(
        "{} holds a run that has failed: {}.\nTrain again, or give `checkpoint` to use its weights "
        "all the same.",
        run_.string(), state.at("failure").get<std::string>());
  }

  std::int64_t step_of(std::string_view checkpoint) const {
    if (checkpoint.empty() || checkpoint == "last") return last_step();
    if (checkpoint == "best") return best_step();
    std::int64_t step = 0;
    const char* const end = checkpoint.data() + checkpoint.size();
    if (std::from_chars(checkpoint.data(), end, step).ptr == end && step > 0) return step;
    reject("`checkpoint`: expected best, last or a step's number, found \"{}\"", checkpoint);
  }

  std::int64_t last_step() const {
    if (!final_state_.is_null()) return final_state_.at("step");
    if (!steps_.empty()) return steps_.front();
    reject(
        "{} holds a run that has not finished, and has no checkpoint yet.\nWait for one, or train "
        "again if it has failed.",
        run_.string());
  }

  std::int64_t best_step() const {
    const Json state =
        final_state_.is_null() ? manifest_of(last_step()).value("state", Json()) : final_state_;
    if (state.contains("best")) return state.at("best").at("step");
    reject(
        "{} has no best checkpoint, since it has not been evaluated on a validation set.\nGive "
        "`checkpoint = \"last\"`.",
        run_.string());
  }

  Json manifest_of(std::int64_t step) const {
    try {
      Json manifest = read_record(store_.path_of(step) / CheckpointStore::manifest_file);
      if (manifest["step"] != step) throw Damaged("its manifest is that of another step");
      return manifest;
    } catch (const Damaged& how) {
      reject_damaged(step, how.what());
    }
  }

  SavedWeights read_model() const {
    const fs::path file = run_ / RunFolder::model_file;
    return {file, io::read_safetensors(file)};
  }

  SavedWeights read_checkpoint(std::int64_t step) const {
    const fs::path file = store_.path_of(step) / CheckpointStore::model_file;
    Json manifest = manifest_of(step);
    try {
      if (manifest["files"][CheckpointStore::model_file]["xxh3"] != checksum_of_file(file)) {
        throw Damaged(fmt::format("{} does not match its checksum", CheckpointStore::model_file));
      }
    } catch (const Damaged& how) {
      reject_damaged(step, how.what());
    }
    return {file, io::read_safetensors(file)};
  }

  [[noreturn]] void reject_damaged(std::int64_t step, std::string_view how) const {
    reject("{} is damaged: {}.\n{}", store_.path_of(step).string(), how, choices(step));
  }

  std::string choices(std::int64_t other_than = 0) const {
    std::vector<std::string> steps;
    for (const std::int64_t step : steps_) {
      if (step != other_than) steps.push_back(std::to_string(step));
    }
    if (steps.empty()) return "It has kept no other.";
    return fmt::format("Give `checkpoint` one of the steps that it has kept: {}.",
                       format_list(steps, 10));
  }

  fs::path run_;
  CheckpointStore store_;
  std::vector<std::int64_t> steps_;
  /// A finished run has these: its state after the last step, and the step of its
  /// model.safetensors.
  Json final_state_;
  std::optional<std::int64_t> model_step_;
};

/// A run whose examples need no encoding keeps no such file.
data::Encoding read_encoding(const fs::path& run) {
  if (!is_there(run / RunFolder::summary_file)) {
    reject("{} holds no finished run.\nGive a run that has finished. Resume one that was stopped.",
           run.string());
  }
  const fs::path path = run / RunFolder::encoding_file;
  if (!is_there(path)) return {};
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("cannot read {}: {}", path.string(), describe_errno());
  try {
    return data::encoding_from_json(std::string(std::istreambuf_iterator<char>(file), {}));
  } catch (const InputError& error) {
    reject("cannot use {}: {}.\nRestore the file.", path.string(), error.what());
  }
}

}  // namespace

LocalPredictor::LocalPredictor(const Model& model, const fs::path& run, const LocalOptions& options)
    : LocalPredictor(read_encoding(run), model, options) {
  const fs::path weights = run / RunFolder::model_file;
  load(weights.string(), io::read_safetensors(weights));
}

SavedWeights read_saved_weights(const fs::path& run, std::string_view checkpoint) {
  for (int attempt = 1;; ++attempt) {
    Snapshot snapshot(run);
    try {
      return snapshot.read(checkpoint);
    } catch (const Error&) {
      if (attempt == most_attempts || !snapshot.is_stale()) throw;
    }
  }
}

}  // namespace lockstep
