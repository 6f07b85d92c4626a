// A collective in shared memory. The holder of a share reads it from all ranks of the host, and
// writes the sum to all. It adds in the order of the ring, beginning with the rank after itself. So
// the bits are the same with and without shared memory.
//
//               rank 0's elements    rank 1's elements
//   share 0     ◄──── rank 0 reads and writes ────►
//   share 1     ◄──── rank 1 reads and writes ────►
//
// Elements in private memory go through the ranks' staging buffers, which have a *cell* for each
// share. One pass moves a cell's worth of every share, in three phases with barriers between them:
//
//   deposit    each rank copies what others hold into its own staging buffer
//   combine    each holder sums its cells, and leaves the sums in its own staging buffer
//   collect    each rank copies the sums from their holders' staging buffers
//
// A small collective skips all that: its elements are inlined in the slots, and each rank sums all.
#include "collectives/window/window_collective.hpp"

#include <algorithm>

#include "collectives/reduce.hpp"

namespace lockstep::collectives {
namespace {

/// The most bytes that one call reads of all ranks together, so that polling stays short.
constexpr std::size_t bytes_per_advance = 1 << 20;
/// Past this many bytes of all ranks together, dividing the work is worth two more barriers.
constexpr std::size_t most_inline_bytes = 32 << 10;
constexpr std::size_t cache_line = 64;

std::size_t largest_cell(const Problem& problem) {
  return RankArea::staging_bytes / static_cast<std::size_t>(problem.owners) / cache_line *
         cache_line;
}

}  // namespace

bool WindowCollective::fits_inline(std::size_t bytes, int ranks) {
  return bytes <= sizeof(CallSlot::inline_data) &&
         bytes * static_cast<std::size_t>(ranks) <= most_inline_bytes;
}

Access WindowCollective::choose_access(const Rendezvous& rendezvous, const Problem& problem) {
  const std::uint64_t block = rendezvous.slot(0).location.block;
  bool one_block = block != 0;
  bool blocking = true;
  for (int local_rank = 0; local_rank < rendezvous.window().local_ranks(); ++local_rank) {
    one_block = one_block && rendezvous.slot(local_rank).location.block == block;
    blocking = blocking && rendezvous.slot(local_rank).location.blocking;
  }
  if (one_block) return Access::in_place;
  // A rank is in one blocking call at a time, so such a call has the staging buffers to itself.
  return blocking && largest_cell(problem) > 0 ? Access::staged : Access::none;
}

void WindowCollective::start(const Task& task) {
  task_ = task;
  host_ = topology_.host_of(task.problem.rank);
  local_rank_ = rendezvous_.window().local_rank();
  local_ranks_ = rendezvous_.window().local_ranks();
  element_bytes_ = size_of(task.dtype);
  finished_ = false;
  owner_ = 0;
  done_ = 0;
  cell_ = std::min(largest_cell(task.problem), static_cast<std::size_t>(task.segment_bytes));
  phase_ = Phase::deposit;
}

bool WindowCollective::advance() {
  if (finished_) return false;
  if (task_.access == Access::staged) return work_staged();
  task_.access == Access::inlined ? read_inlined() : work_in_place();
  return true;
}

/// Reduces the ranks' bytes into `into` and `also`. `source(r)` gives the bytes of local rank r.
template <class Source>
void WindowCollective::sum(std::byte* into, std::byte* also, int holder, std::size_t bytes,
                           Source source) {
  for (std::size_t at = 0; at < bytes; at += longest_run()) {
    const auto count =
        static_cast<std::int64_t>(std::min(longest_run(), bytes - at) / element_bytes_);
    const std::byte* so_far = source(around(holder, 1, local_ranks_)) + at;
    for (int distance = 2; distance < local_ranks_; ++distance) {
      combine({partial_.data(), source(around(holder, distance, local_ranks_)) + at, so_far, count},
              task_.dtype, task_.reduction);
      so_far = partial_.data();
    }
    combine({into + at, source(holder) + at, so_far, count, also + at}, task_.dtype,
            task_.reduction);
  }
}

/// How many bytes are reduced at a time. Two ranks have no partial sum to keep in the cache.
std::size_t WindowCollective::longest_run() const {
  return local_ranks_ == 2 ? bytes_per_advance : block_bytes;
}

void WindowCollective::read_inlined() {
  for (int owner = 0; owner < task_.problem.owners; ++owner) {
    const auto [begin, bytes] = extent_of(owner);
    const auto source = [&, at = begin](int local_rank) {
      return rendezvous_.slot(local_rank).inline_data.data() + at;
    };
    if (!task_.halves.reduce_scatter) {
      std::copy_n(source(owner), bytes, task_.data + begin);
    } else if (task_.halves.all_gather || owner == local_rank_) {
      sum(task_.data + begin, task_.data + begin, owner, bytes, source);
    }
  }
  finished_ = true;
}

void WindowCollective::work_in_place() {
  std::byte* block = task_.data - rendezvous_.slot(local_rank_).location.offset;
  const std::size_t budget = std::min(bytes_per_advance / static_cast<std::size_t>(local_ranks_),
                                      16 * static_cast<std::size_t>(task_.segment_bytes));
  for (std::size_t spent = 0; owner_ < task_.problem.owners;) {
    const auto [begin, size] = extent_of(owner_);
    if (holder_of(owner_) != local_rank_ || done_ == size) {
      ++owner_;
      done_ = 0;
      continue;
    }
    if (spent >= budget) return;

    const std::size_t bytes =
        std::min({longest_run(), size - done_, budget / cache_line * cache_line});
    const auto elements = [&, at = begin + done_](int local_rank) {
      return block + rendezvous_.slot(local_rank).location.offset + at;
    };
    // The reduction writes to the next rank as well, which saves one copy.
    const int also_written = task_.halves.reduce_scatter && task_.halves.all_gather
                                 ? around(local_rank_, 1, local_ranks_)
                                 : local_rank_;
    if (task_.halves.reduce_scatter)
      sum(elements(local_rank_), elements(also_written), local_rank_, bytes, elements);
    for (int local_rank = 0; task_.halves.all_gather && local_rank < local_ranks_; ++local_rank) {
      if (local_rank != local_rank_ && local_rank != also_written)
        std::copy_n(elements(local_rank_), bytes, elements(local_rank));
    }
    done_ += bytes;
    spent += bytes;
  }
  rendezvous_.enter_barrier();
  finished_ = true;
}

bool WindowCollective::work_staged() {
  if (!rendezvous_.barrier_passed()) return false;
  for (int owner = 0; owner < task_.problem.owners; ++owner) stage_share(owner);
  if (phase_ == Phase::collect) {
    done_ += cell_;
    finished_ = done_ >= static_cast<std::size_t>(task_.problem.longest_share()) * element_bytes_;
    phase_ = Phase::deposit;
  } else {
    rendezvous_.enter_barrier();
    phase_ = phase_ == Phase::deposit ? Phase::combine : Phase::collect;
  }
  return true;
}

/// Does the current phase of the current pass for one share.
void WindowCollective::stage_share(int owner) {
  const auto [begin, size] = extent_of(owner);
  if (done_ >= size) return;
  const std::size_t bytes = std::min(cell_, size - done_);
  std::byte* own = task_.data + begin + done_;
  const int holder = holder_of(owner);
  const auto cell = [&](int local_rank) {
    return rendezvous_.window().area(local_rank).staging.data() +
           static_cast<std::size_t>(owner) * cell_;
  };

  if (holder != local_rank_) {
    if (phase_ == Phase::deposit && task_.halves.reduce_scatter)
      std::copy_n(own, bytes, cell(local_rank_));
    if (phase_ == Phase::collect && task_.halves.all_gather) std::copy_n(cell(holder), bytes, own);
  } else if (phase_ == Phase::combine) {
    if (task_.halves.reduce_scatter) {
      sum(own, task_.halves.all_gather ? cell(local_rank_) : own, holder, bytes,
          [&](int local_rank) { return local_rank == local_rank_ ? own : cell(local_rank); });
    } else {
      std::copy_n(own, bytes, cell(local_rank_));
    }
  }
}

std::pair<std::size_t, std::size_t> WindowCollective::extent_of(int owner) const {
  const Range share = task_.problem.share(owner);
  return {static_cast<std::size_t>(share.begin) * element_bytes_,
          static_cast<std::size_t>(share.size()) * element_bytes_};
}

}  // namespace lockstep::collectives
