#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "collectives/schedule.hpp"
#include "collectives/window/window.hpp"

namespace lockstep::collectives {

/// How the ranks of a host reach each other's elements.
enum class Access : std::uint8_t {
  /// They do not, and send messages.
  none,
  /// In the copies that came with the posts.
  enclosed,
  /// Where they are, in one shared block.
  in_place,
  /// Through the desks' stages, a piece at a time.
  staged,
};

/// The level of a collective that stays within a host, done in the window.
class Sweep {
 public:
  struct Task {
    Access access = Access::none;
    Halves halves;
    Problem problem;
    std::byte* data = nullptr;
    DType dtype = DType::u8;
    Reduction reduction = Reduction::sum;
    std::int64_t segment_bytes = 0;
  };

  /// Whether so many bytes are best enclosed in a post, on a host that has all the ranks.
  static bool encloses(std::size_t bytes, int ranks);
  /// The best access to elements that are not enclosed, from what the ranks have posted.
  static Access choose_access(const Meeting& meeting, const Problem& problem);

  Sweep(Meeting& meeting, const Topology& topology) : meeting_(meeting), topology_(topology) {}

  /// All ranks must have come. Until the meeting is `in_step`, they may still use these elements.
  void start(const Task& task);
  /// Does a bounded amount of work, and says whether that was any.
  bool advance();
  bool finished() const { return finished_; }

 private:
  enum class Phase : std::uint8_t { deposit, combine, collect };
  /// A sum is passed on while it is still in the first-level cache.
  static constexpr std::size_t block_bytes = 8 << 10;

  void read_enclosures();
  void work_in_place();
  bool work_staged();
  void stage_share(int owner);
  template <class Source>
  void sum(std::byte* into, std::byte* also, int holder, std::size_t bytes, Source source);
  std::size_t longest_run() const;
  int holder_of(int owner) const { return topology_.holder(host_, owner); }
  /// In bytes.
  std::pair<std::size_t, std::size_t> extent_of(int owner) const;

  Meeting& meeting_;
  const Topology& topology_;
  Task task_;
  int host_ = 0;
  int place_ = 0;
  int places_ = 0;
  std::size_t element_bytes_ = 0;
  bool finished_ = true;
  /// In place, the share at work.
  int owner_ = 0;
  /// How many bytes are done, of that share or else of every share.
  std::size_t done_ = 0;
  /// How many bytes of each share the stage holds.
  std::size_t cell_ = 0;
  Phase phase_ = Phase::deposit;
  alignas(64) std::array<std::byte, block_bytes> partial_{};
};

}  // namespace lockstep::collectives
