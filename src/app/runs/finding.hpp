// From a path that the user gave to the run that it lies in, on every rank.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/train/saved_weights.hpp>

namespace lockstep::app {

/// A run, and which of its weights a path names.
struct RunPath {
  std::filesystem::path folder;
  /// The step of the checkpoint that the path names, if it names one.
  std::string checkpoint;
  /// Whether the path names the run's own model.safetensors.
  bool is_model = false;

  bool names_weights() const { return is_model || !checkpoint.empty(); }
  /// Those that the path names, or else those that `choice` does, as --checkpoint takes it.
  SavedWeights read_weights(const std::string& choice = {}) const;
};

/// For a run's folder, its model.safetensors, or a checkpoint's folder or model.safetensors, also
/// through links. Empty for any other path, and for a run that says nothing of its model or data.
std::optional<RunPath> find_run(const std::filesystem::path& path);

/// Makes a run's options, model file, tokenizer and encoding readable on every rank. A rank that
/// does not see what rank 0 does gets a temporary copy.
class SharedRun {
 public:
  /// All ranks call it together, and rank 0's `folder` counts. An empty one stands for no run.
  SharedRun(Communicator& communicator, const std::filesystem::path& folder);
  ~SharedRun();
  SharedRun(const SharedRun&) = delete;
  SharedRun& operator=(const SharedRun&) = delete;

  explicit operator bool() const { return !name_.empty(); }
  /// The folder on rank 0, for messages.
  const std::filesystem::path& name() const { return name_; }
  /// Where this rank finds the files.
  const std::filesystem::path& path() const { return copy_.empty() ? name_ : copy_; }

 private:
  void remove_copy() noexcept;

  std::filesystem::path name_;
  std::filesystem::path copy_;
};

}  // namespace lockstep::app
