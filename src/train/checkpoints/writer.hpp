#pragma once

#include <cstdint>
#include <functional>
#include <future>

#include <lockstep/train/trainer.hpp>

#include "train/checkpoints/store.hpp"

namespace lockstep {

/// Saves a trainer's state on a thread of rank 0, so that training stands still only while it is
/// copied. At most one copy exists. The destructor completes a save.
class CheckpointWriter {
 public:
  /// Only rank 0 has a store. It keeps the newest `keep`.
  CheckpointWriter(Trainer& trainer, CheckpointStore* store, std::int64_t keep)
      : trainer_(trainer), store_(store), keep_(keep) {}

  /// All ranks. `notes` runs on the writing thread, before any file is made, and gives the
  /// manifest's further members. The step `spared` stays too.
  void save(std::int64_t step, std::int64_t spared, std::function<Json()> notes);
  /// All ranks: returns once the last save has ended, or throws its Error.
  void wait();
  /// Rank 0 alone, with no system call. Throws the Error of a save that has failed.
  bool is_busy();

 private:
  void write(std::int64_t step, std::int64_t spared, TensorMap state,
             const std::function<Json()>& notes) const;

  Trainer& trainer_;
  CheckpointStore* store_;
  std::int64_t keep_;
  std::future<void> task_;
};

}  // namespace lockstep
