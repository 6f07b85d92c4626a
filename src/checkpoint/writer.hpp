#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <utility>

#include <lockstep/collectives/communicator.hpp>

#include "checkpoint/store.hpp"

namespace lockstep {

/// Saves a trainer's state on a thread of rank 0, so that training stands still only while it is
/// copied. The destructor completes the save that is being written.
class CheckpointWriter {
 public:
  struct Save {
    std::int64_t step = 0;
    /// A step whose checkpoint stays, however old it is.
    std::int64_t spared = 0;
    /// Gives the manifest's further members. It runs on the writing thread, before any file is
    /// made.
    std::function<Json()> notes;
    /// Whether the next such save makes this one needless, as a new best does. It may then never be
    /// written, so that a small model's short epochs do not each wait for the disk.
    bool may_be_dropped = false;
  };

  /// All ranks call `collect` together, and it gives rank 0 the state. Only rank 0 has a store, in
  /// which the newest `keep` checkpoints stay.
  CheckpointWriter(Communicator& communicator, std::function<TensorMap()> collect,
                   CheckpointStore* store, std::int64_t keep)
      : communicator_(communicator), collect_(std::move(collect)), store_(store), keep_(keep) {}

  /// All ranks. It first waits for earlier saves, so that a large state has only one copy.
  void save(Save save);
  /// All ranks: returns once all saves have ended, or throws the Error of one.
  void wait();
  /// Rank 0 alone, between steps: whether a save is under way. Throws the Error of one that has
  /// failed. It makes no system call, unless it has a save to start.
  bool poll();
  /// Rank 0 alone, with no save under way: how long to train before the next, so that saving takes
  /// 1% of the time. Before the first save it goes by the state's size. `drain_time` is how long
  /// the training stands still before a save can begin.
  std::chrono::duration<double> affordable_interval(
      std::int64_t state_bytes, std::chrono::duration<double> drain_time = {}) const;

 private:
  void start_next();
  void write(const Save& save, TensorMap state);

  Communicator& communicator_;
  std::function<TensorMap()> collect_;
  CheckpointStore* store_;
  std::int64_t keep_;
  /// Whether a second copy of the state costs little memory. The first save tells.
  bool is_small_ = false;
  /// What the last save took, in seconds: the pause of all ranks, and the writing thread's time in
  /// all and on a processor, which it may take from the training.
  double pause_ = 0;
  double write_time_ = 0;
  double write_processor_time_ = 0;
  /// The save that follows the one being written.
  std::optional<Save> next_;
  TensorMap next_state_;
  std::future<void> task_;
};

}  // namespace lockstep
