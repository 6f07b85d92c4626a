#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "train/checkpoints/files.hpp"

namespace lockstep {

/// A folder of checkpoints, each of which is complete or absent at any moment. Only the holder of
/// the run's lock uses it, on one thread at a time.
class CheckpointStore {
 public:
  static constexpr const char* model_file = "model.safetensors";

  /// Touches nothing.
  explicit CheckpointStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// The steps that have one, newest first.
  std::vector<std::int64_t> steps() const;
  std::filesystem::path path_of(std::int64_t step) const;

  /// Finds the newest whose files are whole, and returns its manifest: null if there is none.
  /// Throws InputError if any has a later format, and Error if the storage fails. It changes no
  /// file.
  Json find_newest();
  /// A line for each that it had to pass over.
  const std::vector<std::string>& damage() const { return damage_; }
  /// Throws InputError with those lines, where it has found none. Training must not start over.
  void require_no_damage() const;
  /// The step of the one that was found, or saved last; 0 if none.
  std::int64_t newest() const { return newest_; }
  /// What `Trainer::restore` takes, from that one.
  TensorMap read() const;
  /// Sets the damaged ones aside, and removes what killed saves have left.
  void tidy();

  /// Saves what `Trainer::state` gave, and frees it on the way. `notes` go into the manifest. For
  /// the newest step, it only replaces these.
  void save(std::int64_t step, TensorMap state, const Json& notes);
  /// Removes all but the newest `count`, and that of the step `spared`.
  void prune(std::int64_t count, std::int64_t spared);

 private:
  std::filesystem::path folder_;
  std::int64_t newest_ = 0;
  std::vector<std::string> damage_;
  std::vector<std::int64_t> damaged_steps_;
};

}  // namespace lockstep
