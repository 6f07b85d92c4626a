#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <lockstep/core/buffer.hpp>

#include "collectives/algorithms.hpp"
#include "collectives/schedule_runner.hpp"
#include "collectives/window/window_collective.hpp"

namespace lockstep::collectives {

/// Memory that a communicator has handed out.
struct Block {
  /// The whole allocation. In shared memory, it holds the parts of all ranks of the host.
  Buffer memory;
  /// This rank's part.
  std::span<std::byte> own;
  /// Identifies a shared block on all ranks. It is 0 for private memory.
  std::uint64_t number = 0;

  bool holds(const void* data, std::size_t bytes) const;
};

/// Remembers the blocks, so that a collective can keep one alive after its owner has freed it.
class Blocks {
 public:
  /// Registers a block, and returns this rank's part of it.
  Buffer add(Block block);
  /// The block that holds all of these bytes, if any does.
  std::shared_ptr<Block> find(const void* data, std::size_t bytes) const;

 private:
  std::vector<std::weak_ptr<Block>> blocks_;
};

/// The state that all collectives of a rank share.
struct CollectiveContext {
  Topology topology;
  /// There is no window if this rank is alone on its host, or if memory cannot be shared.
  std::optional<Window> window;
  /// How many native all-reduces have been requested, and how many of those have started.
  std::uint64_t native_calls = 0;
  std::uint64_t native_starts = 0;
};

/// Takes one collective on host memory through its stages, some in the window and some in messages.
/// The engine reuses it, with its buffers, for later collectives.
class PendingCollective {
 public:
  struct Arguments {
    CallInfo info;
    void* data = nullptr;
    /// The block that holds the elements, if any does.
    std::shared_ptr<Block> block;
    /// The offsets of uneven shares.
    std::span<const std::int64_t> bounds;
    /// Whether the caller blocks until the end, which keeps its elements alive.
    bool blocking = false;
  };

  PendingCollective(Job& job, CollectiveContext& context);

  void start(Arguments arguments);
  /// Does what can be done without waiting, and says whether that was anything.
  bool advance();
  bool finished() const { return stage_ == Stage::finished; }
  /// When it finished. It is set only for a non-blocking collective among several ranks.
  std::chrono::steady_clock::time_point finished_at() const { return finished_at_; }
  /// Leaves the result of a finished collective in the caller's elements.
  void deliver();

  /// It is in use from `start` to `deliver`, however early it finishes. So each call of a step gets
  /// the same object in every step, and finds the buffers large enough.
  bool in_use() const { return in_use_; }
  bool blocking() const { return arguments_.blocking; }
  const Call& call() const { return arguments_.info.call; }

 private:
  /// The stages, in their order. A collective skips those that it does not need.
  enum class Stage : std::uint8_t {
    rendezvous,
    local_reduce,
    messages,
    native,
    local_gather,
    exit_barrier,
    finished
  };

  void choose_memory();
  void enter(Stage stage);
  bool begin(Stage stage);
  bool begin_in_window(Halves halves);
  bool work(bool& moved);
  bool run_native();
  std::size_t bytes() const { return static_cast<std::size_t>(call().count) * size_of(dtype_); }

  Job& job_;
  CollectiveContext& context_;
  Arguments arguments_;
  Method method_;
  /// The elements that are reduced: the caller's own, or those in `copy_`.
  std::byte* data_ = nullptr;
  DType dtype_ = DType::u8;
  Buffer copy_;
  Stage stage_ = Stage::finished;
  std::chrono::steady_clock::time_point finished_at_;
  Access access_ = Access::none;
  bool in_use_ = false;
  std::uint64_t native_turn_ = 0;
  Rendezvous rendezvous_;
  WindowCollective in_window_;
  ScheduleRunner runner_;
  std::unique_ptr<NativeAllReduce> native_;
};

}  // namespace lockstep::collectives
