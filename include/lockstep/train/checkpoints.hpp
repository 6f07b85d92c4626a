#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/train/trainer.hpp>

namespace lockstep {

/// Checkpoints for a loop of one's own, as `fit` makes them. It does not compare options or data.
/// All ranks make each call together, and only rank 0 touches the folder.
class LOCKSTEP_API Checkpoints {
 public:
  /// Where a loop stands.
  struct Mark {
    /// The steps taken, at least 1.
    std::int64_t step = 0;
    /// Whatever else it needs to go on, such as `Position::numbers`.
    std::vector<std::int64_t> numbers;
  };

  /// Locks the folder, and restores the trainer from the newest whole checkpoint in it. Throws
  /// InputError if another job has it, or if it has checkpoints and none can be used.
  Checkpoints(Trainer& trainer, const std::filesystem::path& folder, std::int64_t keep = 3);
  /// Completes a save, but cannot report its failure.
  ~Checkpoints();
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;

  /// The mark of that checkpoint, or an empty one.
  const Mark& resumed() const;
  /// Copies the trainer's state, and writes it in the background. Steps must not go back.
  void save(const Mark& mark);
  /// Returns once it is on the disk, and throws if it is not.
  void wait();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
