#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "checkpoint/records.hpp"
#include "checkpoint/staging.hpp"

namespace lockstep {

/// A folder of checkpoints, each of which is complete or absent at any moment. Only the holder of
/// the run's lock uses it, on one thread at a time.
class CheckpointStore {
 public:
  static constexpr const char* model_file = "model.safetensors";
  static constexpr const char* manifest_file = "manifest.json";

  /// It touches no file. Each change is fenced by `confirm`.
  explicit CheckpointStore(std::filesystem::path folder, ConfirmLock confirm = {})
      : folder_(std::move(folder)), confirm_(std::move(confirm)) {}

  /// The steps that have a checkpoint, newest first.
  std::vector<std::int64_t> steps() const;
  std::filesystem::path path_of(std::int64_t step) const;

  /// Finds the newest whose files are whole, and returns its manifest: null if there is none.
  /// Throws InputError if any has a later format, and Error if the storage fails. It changes no
  /// file.
  Json find_newest();
  /// A line for each damaged checkpoint that `find_newest` passed over.
  const std::vector<std::string>& damage() const { return damage_; }
  /// For when none is whole: throws InputError with those lines, since training must not start
  /// over.
  void require_no_damage() const;
  /// The step of the checkpoint that was found or saved last, or 0.
  std::int64_t newest() const { return newest_; }
  /// Reads that checkpoint's tensors, as `Trainer::restore` takes them.
  TensorMap read() const;
  /// Sets the damaged ones aside, and removes what killed saves have left.
  void tidy();

  /// Saves what `Trainer::state` gave, and frees it on the way. `notes` go into the manifest. For
  /// the newest step, it only replaces these.
  void save(std::int64_t step, TensorMap state, const Json& notes);
  /// The same in two parts, for a job that is ending. Only the first needs the lock. Another
  /// survivor may be saving the same step.
  std::unique_ptr<Staging> begin_last_save() const;
  void finish_last_save(const Staging& staging, std::int64_t step, TensorMap state,
                        const Json& notes) const;
  /// Removes all but the newest `count`, and that of the step `spared`.
  void prune(std::int64_t count, std::int64_t spared);

 private:
  void make_folder() const;
  void write(const Staging& staging, std::int64_t step, TensorMap state, const Json& notes) const;

  std::filesystem::path folder_;
  ConfirmLock confirm_;
  std::int64_t newest_ = 0;
  std::vector<std::string> damage_;
  std::vector<std::int64_t> damaged_steps_;
};

}  // namespace lockstep
