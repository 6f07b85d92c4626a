// The unit of work is a piece: a whole block, or some bytes within one. A worker takes the piece
// that is needed first, and with it the queued pieces that follow it in the object, and fetches
// them in one request. Each piece is finished as soon as its own bytes have come.
#include "io/remote/fetcher.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>
#include <optional>

#include "core/bounded_wait.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::io::remote {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t most_request_bytes = 4 << 20;
/// The limit on the pieces in memory, and again on those that are on their way there.
constexpr std::int64_t most_memory_bytes = 256 << 20;
/// The limit on the blocks that wait to be fetched, which take little memory until then.
constexpr std::int64_t most_queued_bytes = std::int64_t{16} << 30;
/// What a piece takes in memory besides its bytes.
constexpr std::int64_t bookkeeping_bytes = 256;
/// How much of a long read is under way at once.
constexpr std::int64_t long_read_bytes = 64 << 20;
/// Blocks beyond this are not tracked in `Object::is_cached`, whatever size a server claims.
constexpr std::int64_t most_tracked_blocks = 1 << 24;

Range extent_of_block(const Object& object, std::int64_t block) {
  return {block * block_bytes, std::min((block + 1) * block_bytes, object.info.size)};
}

/// Returns those of the bytes that lie in the first one's block.
Range within_block(Range bytes) {
  return {bytes.begin, std::min(bytes.end, round_up(bytes.begin + 1, block_bytes))};
}

/// A request takes in a gap rather than end, if that adds no more than an eighth to its bytes.
bool is_worth_joining(const Object& object, Range last, Range next) {
  return !object.info.has_ranges || (next.begin - last.end) * 8 <= next.size();
}

void note_cached(const Object& object, std::int64_t block, bool is_cached) {
  if (block < std::ssize(object.is_cached)) object.is_cached[block] = is_cached;
}

}  // namespace

Object::Object(std::string its_name, const ObjectInfo& its_info, std::uint64_t its_key)
    : name(std::move(its_name)),
      info(its_info),
      key(its_key),
      is_cached(std::min(ceil_div(info.size, block_bytes), most_tracked_blocks)) {}

struct Fetcher::Piece {
  enum class State : std::uint8_t { queued, taken, finished };

  SharedObject object;
  Range bytes;
  /// Whether it is a whole block that is meant for the cache.
  bool is_block = false;
  /// What readers want of that block, in case that the cache fills up before its turn.
  std::vector<Range> wanted;
  State state = State::queued;
  /// Both stay empty if the bytes are in the cache.
  std::string data;
  std::exception_ptr error;
  std::optional<std::list<SharedPiece>::iterator> place_in_memory;

  BlockId id() const { return {object->key, bytes.begin / block_bytes}; }
  std::int64_t cost() const { return bytes.size() + bookkeeping_bytes; }
};

Fetcher::~Fetcher() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  client_.cancel();
  queued_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Fetcher::read(const SharedObject& object, std::int64_t offset, std::span<std::byte> to) {
  for (int misses = 0; !to.empty();) {
    const Range rest{offset, offset + std::min(std::ssize(to), long_read_bytes)};
    Range bytes = within_block(rest);
    if (bytes != rest) will_read(object, rest);
    const BlockId id{object->key, offset / block_bytes};
    if (!cache_.read(id, offset % block_bytes, to.first(bytes.size()))) {
      note_cached(*object, id.block, false);
      // A block that seems to be cached, and yet cannot be read, must not be waited for forever.
      const SharedPiece piece =
          await(object, bytes, ++misses > 2 ? Need::now_without_cache : Need::now);
      if (piece->error) std::rethrow_exception(piece->error);
      if (piece->data.empty()) continue;
      bytes.end = std::min(bytes.end, piece->bytes.end);
      std::memcpy(to.data(), &piece->data[offset - piece->bytes.begin], bytes.size());
    }
    misses = 0;
    offset = bytes.end;
    to = to.subspan(bytes.size());
  }
}

void Fetcher::will_read(const SharedObject& object, Range bytes) {
  bytes = {std::max<std::int64_t>(bytes.begin, 0), std::min(bytes.end, object->info.size)};
  std::vector<Range> missing;
  for (; bytes.begin < bytes.end; bytes.begin = within_block(bytes).end) {
    if (!is_cached(*object, bytes.begin / block_bytes)) missing.push_back(within_block(bytes));
  }
  if (missing.empty()) return;
  const Lock lock(mutex_);
  for (const Range part : missing) plan(object, part, Need::later);
  start_workers();
}

Fetcher::SharedPiece Fetcher::await(const SharedObject& object, Range bytes, Need need) {
  Lock lock(mutex_);
  plan(object, bytes, need);
  SharedPiece piece = piece_at(*object, bytes.begin);
  if (piece->state == Piece::State::finished) return piece;
  // An object without ranges is fetched from its start, in one request.
  if (piece->state == Piece::State::queued && object->info.has_ranges) queue_.push_front(piece);
  start_workers();
  const BoundedWait waiting;
  finished_.wait(lock, [&] { return piece->state == Piece::State::finished; });
  return piece;
}

bool Fetcher::is_cached(const Object& object, std::int64_t block) const {
  if (block < std::ssize(object.is_cached) && object.is_cached[block]) return true;
  const bool found = cache_.has({object.key, block}, extent_of_block(object, block).size());
  note_cached(object, block, found);
  return found;
}

Fetcher::SharedPiece Fetcher::piece_at(const Object& object, std::int64_t offset) const {
  auto at = pieces_.upper_bound({object.key, offset});
  if (at == pieces_.begin()) return nullptr;
  const SharedPiece& piece = (--at)->second;
  return piece->object->key == object.key && offset < piece->bytes.end ? piece : nullptr;
}

/// Makes sure that pieces cover these bytes of one block. Bytes that are only needed later are left
/// out while too many others are queued.
void Fetcher::plan(const SharedObject& object, Range bytes, Need need) {
  const Range block = extent_of_block(*object, bytes.begin / block_bytes);
  const auto start_of_next = [&](std::int64_t offset) {
    const auto next = pieces_.lower_bound({object->key, offset});
    const bool is_found = next != pieces_.end() && next->first.first == object->key;
    return is_found ? next->first.second : object->info.size;
  };
  if (need != Need::now_without_cache && start_of_next(block.begin) >= block.end) {
    if (!object->info.has_ranges) {
      if (need == Need::later && object->info.size > most_request_bytes) return;
      plan_whole(object);
    }
    if (need == Need::later && bound_for_cache_ > most_queued_bytes) return;
    if (!piece_at(*object, block.begin) && cache_.has_room(bound_for_cache_ + block.size())) {
      enqueue(object, block, true);
    }
  }
  while (bytes.begin < bytes.end) {
    if (const SharedPiece piece = piece_at(*object, bytes.begin)) {
      constexpr std::size_t most_wanted = 64;
      if (piece->is_block && piece->state == Piece::State::queued) {
        if (piece->wanted.size() == most_wanted) piece->wanted = {block};
        piece->wanted.push_back(bytes);
      }
      // A piece that is being read must not outlast those that are still to be read.
      if (const auto place = piece->place_in_memory; place && need == Need::later) {
        in_memory_.splice(in_memory_.end(), in_memory_, *place);
      }
      bytes.begin = piece->bytes.end;
    } else if (need == Need::later && bound_for_memory_ > most_memory_bytes) {
      return;
    } else {
      const std::int64_t end = std::min(bytes.end, start_of_next(bytes.begin));
      enqueue(object, {std::exchange(bytes.begin, end), end}, false);
    }
  }
}

/// A server without ranges sends all that lies before the wanted bytes, so all is kept at once.
void Fetcher::plan_whole(const SharedObject& object) {
  const auto reject_size = [&] {
    fail(
        "{}: the server cannot send a part of a file, and the cache has no room for all its {}. "
        "Raise LOCKSTEP_CACHE_SIZE, or use a server that knows the header Range.",
        object->name, format_bytes(object->info.size));
  };
  std::vector<Range> missing;
  std::int64_t bytes = 0;
  bool fits = true;
  for (std::int64_t block = 0; block * block_bytes < object->info.size; ++block) {
    const Range extent = extent_of_block(*object, block);
    const auto next = pieces_.lower_bound({object->key, extent.begin});
    const bool is_planned =
        next != pieces_.end() && next->first < std::pair(object->key, extent.end);
    if (is_planned || is_cached(*object, block)) continue;
    missing.push_back(extent);
    bytes += extent.size();
    fits = fits && cache_.has_room(bound_for_cache_ + bytes);
    if (!fits && bytes > most_memory_bytes / 2) reject_size();
  }
  for (const Range extent : missing) enqueue(object, extent, fits);
}

void Fetcher::enqueue(const SharedObject& object, Range bytes, bool is_block) {
  const auto piece = std::make_shared<Piece>(Piece{object, bytes, is_block});
  pieces_.emplace(std::pair(object->key, bytes.begin), piece);
  queue_.push_back(piece);
  (is_block ? bound_for_cache_ : bound_for_memory_) += piece->cost();
}

void Fetcher::start_workers() {
  if (queue_.empty()) return;
  if (idle_workers_ > 0) return queued_.notify_one();
  if (workers_.size() < most_requests && !is_stopping_) workers_.emplace_back([this] { work(); });
}

Fetcher::Pieces Fetcher::take_neighbours(const SharedPiece& first) {
  const Object& object = *first->object;
  Pieces pieces{first};
  for (auto at = pieces_.upper_bound({object.key, first->bytes.begin}); at != pieces_.end(); ++at) {
    const SharedPiece& next = at->second;
    if (next->object->key != object.key || next->state != Piece::State::queued ||
        !is_worth_joining(object, pieces.back()->bytes, next->bytes) ||
        (object.info.has_ranges && next->bytes.end - first->bytes.begin > most_request_bytes)) {
      break;
    }
    pieces.push_back(next);
  }
  for (const SharedPiece& piece : pieces) piece->state = Piece::State::taken;
  return pieces;
}

void Fetcher::finish(const SharedPiece& piece, bool keep_in_memory) {
  piece->state = Piece::State::finished;
  (piece->is_block ? bound_for_cache_ : bound_for_memory_) -= piece->cost();
  finished_.notify_all();
  if (!keep_in_memory) return forget(piece);
  piece->place_in_memory = in_memory_.insert(in_memory_.end(), piece);
  bytes_in_memory_ += piece->cost();
  for (; bytes_in_memory_ > most_memory_bytes; in_memory_.pop_front()) {
    bytes_in_memory_ -= in_memory_.front()->cost();
    forget(in_memory_.front());
  }
}

void Fetcher::forget(const SharedPiece& piece) {
  pieces_.erase({piece->object->key, piece->bytes.begin});
}

void Fetcher::work() {
  Lock lock(mutex_);
  while (true) {
    ++idle_workers_;
    queued_.wait(lock, [this] { return is_stopping_ || !queue_.empty(); });
    --idle_workers_;
    if (is_stopping_) return;
    const SharedPiece first = std::move(queue_.front());
    queue_.pop_front();
    if (first->state != Piece::State::queued) continue;
    Pieces pieces{first};
    std::exception_ptr error;
    try {
      if (first->is_block && first->object->info.has_ranges &&
          !cache_.has_room(first->bytes.size())) {
        // Other ranks have filled the cache since this block was planned.
        finish(first, false);
        if (is_cached(*first->object, first->id().block)) continue;
        for (const Range bytes : first->wanted) plan(first->object, bytes, Need::later);
        continue;
      }
      pieces = take_neighbours(first);
      start_workers();
      lock.unlock();
      fetch_unclaimed(pieces);
    } catch (...) {
      error = std::current_exception();
    }
    if (!lock) lock.lock();
    // A reader that comes later tries again, and then meets the error itself.
    for (const SharedPiece& piece : pieces) {
      if (piece->state == Piece::State::finished) continue;
      piece->error = error;
      finish(piece, false);
    }
  }
}

/// Fetches the pieces, but waits for the blocks that another process is fetching.
void Fetcher::fetch_unclaimed(Pieces pieces) {
  // That process may have been suspended.
  const auto deadline = std::chrono::steady_clock::now() + std::min(client_.retry_time(), 60s);
  while (!pieces.empty() && !is_stopping_) {
    Pieces mine;
    Pieces theirs;
    {
      const bool may_wait = std::chrono::steady_clock::now() < deadline;
      const BlockCache::Claims claims(cache_);
      for (const SharedPiece& piece : pieces) {
        const bool is_free = !piece->is_block || claims.take(piece->id()) || !may_wait;
        if (piece->is_block && cache_.has(piece->id(), piece->bytes.size())) {
          const Lock lock(mutex_);
          finish(piece, false);
        } else {
          (is_free ? mine : theirs).push_back(piece);
        }
      }
      for (std::span rest(mine); !rest.empty();) {
        const auto last = std::ranges::adjacent_find(rest, [](const auto& a, const auto& b) {
          return !is_worth_joining(*a->object, a->bytes, b->bytes);
        });
        const std::size_t count = last == rest.end() ? rest.size() : last - rest.begin() + 1;
        fetch(rest.first(count));
        rest = rest.subspan(count);
      }
    }
    if (mine.empty() && !theirs.empty()) std::this_thread::sleep_for(10ms);
    pieces = std::move(theirs);
  }
}

/// Fetches the pieces in one request, with the gaps between them.
void Fetcher::fetch(std::span<const SharedPiece> pieces) {
  const SharedObject object = pieces.front()->object;
  const Range all{pieces.front()->bytes.begin, pieces.back()->bytes.end};
  std::int64_t offset = all.begin;
  std::string data;
  client_.get(object->name, object->info, all, [&](std::string_view got) {
    while (!got.empty()) {
      const SharedPiece& piece = pieces.front();
      const bool is_gap = offset < piece->bytes.begin;
      const std::string_view part =
          got.substr(0, (is_gap ? piece->bytes.begin : piece->bytes.end) - offset);
      got.remove_prefix(part.size());
      offset += std::ssize(part);
      if (is_gap) continue;
      data.reserve(piece->bytes.size());
      data += part;
      if (offset < piece->bytes.end) continue;
      const bool is_kept = piece->is_block && cache_.write(piece->id(), data);
      const Lock lock(mutex_);
      if (!is_kept) piece->data = std::move(data);
      data.clear();
      finish(piece, !is_kept);
      pieces = pieces.subspan(1);
    }
  });
}

}  // namespace lockstep::io::remote
