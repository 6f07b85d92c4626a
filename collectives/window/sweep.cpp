// The holder of a share reads it from all ranks of the host, and writes the sum to all. It adds in
// the order of the ring, beginning with the rank after itself. So the bits are the same whether
// shared memory is there or not.
//
//               rank 0's elements    rank 1's elements
//   share 0     ◄──── rank 0 reads and writes ────►
//   share 1     ◄──── rank 1 reads and writes ────►
//
// Elements that the others cannot reach go through the stages, which have a *cell* for each share.
// A *turn* moves one cell's worth of every share, in three phases with a barrier between them:
//
//   deposit    each rank copies what others hold into its own stage
//   combine    each holder sums its cells, and leaves the sums in its own stage
//   collect    each rank copies the sums from their holders' stages
//
// A few elements skip all that. They are enclosed in the posts, and each rank sums all of them.
#include "collectives/window/sweep.hpp"

#include <algorithm>

#include "collectives/reduce.hpp"

namespace lockstep::collectives {
namespace {

/// The most bytes that one call reads of all ranks together, so that polling stays short.
constexpr std::size_t bytes_per_advance = 1 << 20;
/// Past this many bytes of all ranks together, dividing the work repays two barriers.
constexpr std::size_t most_enclosed_bytes = 32 << 10;
constexpr std::size_t cache_line = 64;

std::size_t largest_cell(const Problem& problem) {
  return Desk::stage_bytes / static_cast<std::size_t>(problem.owners) / cache_line * cache_line;
}

}  // namespace

bool Sweep::encloses(std::size_t bytes, int ranks) {
  return bytes <= sizeof(Post::enclosure) &&
         bytes * static_cast<std::size_t>(ranks) <= most_enclosed_bytes;
}

Access Sweep::choose_access(const Meeting& meeting, const Problem& problem) {
  const std::uint64_t block = meeting.post(0).whereabouts.block;
  bool one_block = block != 0;
  bool blocking = true;
  for (int place = 0; place < meeting.window().places(); ++place) {
    one_block = one_block && meeting.post(place).whereabouts.block == block;
    blocking = blocking && meeting.post(place).whereabouts.blocking;
  }
  if (one_block) return Access::in_place;
  // A rank is in one blocking call at a time, so such a call has the stages to itself.
  return blocking && largest_cell(problem) > 0 ? Access::staged : Access::none;
}

void Sweep::start(const Task& task) {
  task_ = task;
  host_ = topology_.host_of(task.problem.rank);
  place_ = meeting_.window().place();
  places_ = meeting_.window().places();
  element_bytes_ = size_of(task.dtype);
  finished_ = false;
  owner_ = 0;
  done_ = 0;
  cell_ = std::min(largest_cell(task.problem), static_cast<std::size_t>(task.segment_bytes));
  phase_ = Phase::deposit;
}

bool Sweep::advance() {
  if (finished_) return false;
  if (task_.access == Access::staged) return work_staged();
  task_.access == Access::enclosed ? read_enclosures() : work_in_place();
  return true;
}

/// `source(place)` gives the bytes of the rank at that place.
template <class Source>
void Sweep::sum(std::byte* into, std::byte* also, int holder, std::size_t bytes, Source source) {
  for (std::size_t at = 0; at < bytes; at += longest_run()) {
    const auto count =
        static_cast<std::int64_t>(std::min(longest_run(), bytes - at) / element_bytes_);
    const std::byte* so_far = source(around(holder, 1, places_)) + at;
    for (int distance = 2; distance < places_; ++distance) {
      combine({partial_.data(), source(around(holder, distance, places_)) + at, so_far, count},
              task_.dtype, task_.reduction);
      so_far = partial_.data();
    }
    combine({into + at, source(holder) + at, so_far, count, also + at}, task_.dtype,
            task_.reduction);
  }
}

/// Two ranks have no partial sum to keep in the cache.
std::size_t Sweep::longest_run() const {
  return places_ == 2 ? bytes_per_advance : block_bytes;
}

void Sweep::read_enclosures() {
  for (int owner = 0; owner < task_.problem.owners; ++owner) {
    const auto [begin, bytes] = extent_of(owner);
    const auto source = [&, at = begin](int place) {
      return meeting_.post(place).enclosure.data() + at;
    };
    if (!task_.halves.sums) {
      std::copy_n(source(owner), bytes, task_.data + begin);
    } else if (task_.halves.spreads || owner == place_) {
      sum(task_.data + begin, task_.data + begin, owner, bytes, source);
    }
  }
  finished_ = true;
}

void Sweep::work_in_place() {
  std::byte* block = task_.data - meeting_.post(place_).whereabouts.offset;
  const std::size_t budget = std::min(bytes_per_advance / static_cast<std::size_t>(places_),
                                      16 * static_cast<std::size_t>(task_.segment_bytes));
  for (std::size_t spent = 0; owner_ < task_.problem.owners;) {
    const auto [begin, size] = extent_of(owner_);
    if (holder_of(owner_) != place_ || done_ == size) {
      ++owner_;
      done_ = 0;
      continue;
    }
    if (spent >= budget) return;

    const std::size_t bytes =
        std::min({longest_run(), size - done_, budget / cache_line * cache_line});
    const auto elements = [&, at = begin + done_](int place) {
      return block + meeting_.post(place).whereabouts.offset + at;
    };
    // The sum itself serves the next rank.
    const int served =
        task_.halves.sums && task_.halves.spreads ? around(place_, 1, places_) : place_;
    if (task_.halves.sums) sum(elements(place_), elements(served), place_, bytes, elements);
    for (int place = 0; task_.halves.spreads && place < places_; ++place) {
      if (place != place_ && place != served) std::copy_n(elements(place_), bytes, elements(place));
    }
    done_ += bytes;
    spent += bytes;
  }
  meeting_.step();
  finished_ = true;
}

bool Sweep::work_staged() {
  if (!meeting_.in_step()) return false;
  for (int owner = 0; owner < task_.problem.owners; ++owner) stage_share(owner);
  if (phase_ == Phase::collect) {
    done_ += cell_;
    finished_ = done_ >= static_cast<std::size_t>(task_.problem.longest_share()) * element_bytes_;
    phase_ = Phase::deposit;
  } else {
    meeting_.step();
    phase_ = phase_ == Phase::deposit ? Phase::combine : Phase::collect;
  }
  return true;
}

/// Does this phase of this turn for one share.
void Sweep::stage_share(int owner) {
  const auto [begin, size] = extent_of(owner);
  if (done_ >= size) return;
  const std::size_t bytes = std::min(cell_, size - done_);
  std::byte* own = task_.data + begin + done_;
  const int holder = holder_of(owner);
  const auto cell = [&](int place) {
    return meeting_.window().desk(place).stage.data() + static_cast<std::size_t>(owner) * cell_;
  };

  if (holder != place_) {
    if (phase_ == Phase::deposit && task_.halves.sums) std::copy_n(own, bytes, cell(place_));
    if (phase_ == Phase::collect && task_.halves.spreads) std::copy_n(cell(holder), bytes, own);
  } else if (phase_ == Phase::combine) {
    if (task_.halves.sums) {
      sum(own, task_.halves.spreads ? cell(place_) : own, holder, bytes,
          [&](int place) { return place == place_ ? own : cell(place); });
    } else {
      std::copy_n(own, bytes, cell(place_));
    }
  }
}

std::pair<std::size_t, std::size_t> Sweep::extent_of(int owner) const {
  const Range share = task_.problem.share(owner);
  return {static_cast<std::size_t>(share.begin) * element_bytes_,
          static_cast<std::size_t>(share.size()) * element_bytes_};
}

}  // namespace lockstep::collectives
