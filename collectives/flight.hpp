#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "collectives/blocks.hpp"
#include "collectives/method.hpp"
#include "collectives/operation.hpp"
#include "collectives/window/sweep.hpp"

namespace lockstep::collectives {

/// What all of a rank's collectives use.
struct Venue {
  Topology topology;
  /// Absent if this rank is alone on its host, or if memory cannot be shared.
  std::optional<Window> window;
  /// How many library sums have been called for, and how many of those have begun.
  std::uint64_t library_calls = 0;
  std::uint64_t library_starts = 0;
};

/// Takes one collective on the host's memory through its stages, some in the window and some in
/// messages. It keeps its memory from one collective to the next.
class Flight {
 public:
  struct Order {
    Header header;
    void* data = nullptr;
    /// The block that holds the elements, if any does.
    std::shared_ptr<Block> block;
    /// Those of uneven shares.
    std::span<const std::int64_t> bounds;
    /// Whether the caller stays until the end, so that its memory does too.
    bool blocking = false;
  };

  Flight(Job& job, Venue& venue);

  void start(Order order);
  /// Does what can be done without waiting, and says whether that was anything.
  bool advance();
  bool finished() const { return stage_ == Stage::finished; }
  /// When it finished, if the caller did not stay for that and has other ranks.
  std::chrono::steady_clock::time_point finished_at() const { return finished_at_; }
  /// Hands the result of a finished flight to the caller.
  void land();

  /// A flight is taken from `start` to `land`, however early it finishes. So the same calls always
  /// use the same flights, and find their memory there.
  bool taken() const { return taken_; }
  bool blocking() const { return order_.blocking; }
  const Call& call() const { return order_.header.call; }

 private:
  /// In this order. A collective skips those that it does not need.
  enum class Stage : std::uint8_t {
    meeting,
    summing,
    messages,
    library,
    spreading,
    parting,
    finished
  };

  void choose_memory();
  void enter(Stage stage);
  bool begin(Stage stage);
  bool begin_sweep(Halves halves);
  bool work(bool& moved);
  bool sum_in_library();
  std::size_t bytes() const { return static_cast<std::size_t>(call().count) * size_of(dtype_); }

  Job& job_;
  Venue& venue_;
  Order order_;
  Method method_;
  /// The elements at work, which are the caller's or else in `copy_`.
  std::byte* data_ = nullptr;
  DType dtype_ = DType::u8;
  Buffer copy_;
  Stage stage_ = Stage::finished;
  std::chrono::steady_clock::time_point finished_at_;
  Access access_ = Access::none;
  bool taken_ = false;
  std::uint64_t library_turn_ = 0;
  Meeting meeting_;
  Sweep sweep_;
  Operation operation_;
  std::unique_ptr<LibrarySum> library_;
};

}  // namespace lockstep::collectives
