// Fetches the bytes that readers wait for, and those that they have announced.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "io/remote/block_cache.hpp"
#include "io/remote/client.hpp"

namespace lockstep::io::remote {

/// One version of an object, as it is read.
struct Object {
  Object(std::string its_name, const ObjectInfo& its_info, std::uint64_t its_key);

  std::string name;
  ObjectInfo info;
  std::uint64_t key;
  /// Which blocks were in the cache when this process last looked. It saves announcing them.
  mutable std::vector<std::atomic<bool>> is_cached;
};
using SharedObject = std::shared_ptr<const Object>;

/// While the cache has room, it fetches whole blocks into it, once for all the ranks of the host.
/// After that it fetches just the bytes that are wanted, into a bounded amount of memory. So even
/// shuffled examples cost no more than their own bytes. Several threads may use it at once.
class Fetcher {
 public:
  Fetcher(Client& client, BlockCache& cache) : client_(client), cache_(cache) {}
  Fetcher(const Fetcher&) = delete;
  Fetcher& operator=(const Fetcher&) = delete;
  ~Fetcher();

  /// It allocates nothing for bytes that are cached. It throws what `Client::get` does.
  void read(const SharedObject& object, std::int64_t offset, std::span<std::byte> to);
  /// Starts to fetch these bytes, after those that were announced earlier.
  void will_read(const SharedObject& object, Range bytes);

 private:
  struct Piece;
  using SharedPiece = std::shared_ptr<Piece>;
  using Pieces = std::vector<SharedPiece>;
  using Lock = std::unique_lock<std::mutex>;
  enum class Need : std::uint8_t { later, now, now_without_cache };

  /// Waits for the piece that has the first of these bytes, which lie in one block.
  SharedPiece await(const SharedObject& object, Range bytes, Need need);
  bool is_cached(const Object& object, std::int64_t block) const;

  // These need the lock.
  SharedPiece piece_at(const Object& object, std::int64_t offset) const;
  void plan(const SharedObject& object, Range bytes, Need need);
  void plan_whole(const SharedObject& object);
  void enqueue(const SharedObject& object, Range bytes, bool is_block);
  void start_workers();
  Pieces take_neighbours(const SharedPiece& first);
  void finish(const SharedPiece& piece, bool keep_in_memory);
  void forget(const SharedPiece& piece);

  // The workers run these.
  void work();
  void fetch_unclaimed(Pieces pieces);
  void fetch(std::span<const SharedPiece> pieces);

  Client& client_;
  BlockCache& cache_;

  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable finished_;
  /// By their object's key and their first byte. They do not overlap.
  std::map<std::pair<std::uint64_t, std::int64_t>, SharedPiece> pieces_;
  /// It may also hold pieces that have been taken since.
  std::deque<SharedPiece> queue_;
  /// The pieces whose bytes are in memory, with the one that was announced longest ago first.
  std::list<SharedPiece> in_memory_;
  std::int64_t bytes_in_memory_ = 0;
  /// The bytes of unfinished pieces, by where they will go.
  std::int64_t bound_for_cache_ = 0;
  std::int64_t bound_for_memory_ = 0;
  std::size_t idle_workers_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace lockstep::io::remote
