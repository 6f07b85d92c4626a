// Blocks of objects, and notes about them, on a host's disk. Its ranks and later jobs share them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "io/descriptor.hpp"

namespace lockstep::io::remote {

constexpr std::int64_t block_bytes = 256 << 10;

/// Names a file of the cache.
struct BlockId {
  /// The block that stands for a note.
  static constexpr std::int64_t note = -1;

  std::uint64_t key = 0;
  std::int64_t block = 0;
};

/// It never grows beyond its limit. To make room it removes the oldest files that this process has
/// not `protect`ed, and then it keeps what it has: each epoch reads every block once, so replacing
/// one block of the data set by another would gain nothing, and would cost a whole block for each
/// example. Several threads and processes may use it at once.
class BlockCache {
 public:
  /// Tells other processes which blocks this thread is fetching, until it is destroyed.
  class Claims {
   public:
    explicit Claims(const BlockCache& cache);
    /// Returns false if another thread or process has claimed the block.
    bool take(BlockId id) const;

   private:
    Descriptor locks_;
  };

  /// Without a limit, it takes half of the room on its disk, up to 64 GiB. With 0 it keeps nothing.
  BlockCache(const std::optional<std::filesystem::path>& parent, std::optional<std::int64_t> limit);

  void protect(std::uint64_t key);
  /// Whether this many more bytes of blocks are likely to fit.
  bool has_room(std::int64_t bytes);

  bool has(BlockId id, std::int64_t size) const;
  /// Fills `to` from an offset in the block, or returns false. It allocates nothing.
  bool read(BlockId id, std::int64_t offset, std::span<std::byte> to) const;
  /// Returns whether the bytes were kept.
  bool write(BlockId id, std::string_view bytes);

  std::optional<std::string> recall(std::uint64_t key);
  void remember(std::uint64_t key, std::string_view note);

 private:
  class Usage;
  struct Stored {
    std::string name;
    std::uint64_t key = 0;
    std::int64_t bytes = 0;
    std::int64_t last_used = 0;
    bool is_note = false;
  };

  /// These need `mutex_`. Listing the files also corrects the count.
  std::vector<Stored> list_files(Usage& usage) const;
  void take_stock(Usage& usage);
  bool make_room(Usage& usage, std::int64_t most_used);
  void remove(const Stored& file, Usage& usage) const;
  /// Returns the new file, or none if it cannot be written.
  Descriptor create(const std::string& name, std::string_view bytes) const;

  /// Blocks leave a little of the limit to notes, which save far more requests for their size.
  std::int64_t limit_of_blocks() const { return limit_ - limit_ / 16; }

  std::filesystem::path path_;
  Descriptor folder_;
  Descriptor locks_;
  std::int64_t limit_ = 0;

  std::mutex mutex_;
  std::unordered_set<std::uint64_t> protected_;
  /// The files that may be removed, with the oldest last. They are listed once, when room runs out.
  std::optional<std::vector<Stored>> removable_;
  std::int64_t removable_bytes_ = 0;
  /// How many bytes of blocks would fit, as of this process's last look.
  std::atomic<std::int64_t> room_ = 0;
  std::atomic<bool> has_taken_stock_ = false;
  /// Whether the last wait for the lock on the count ran out, so that the next is not as long.
  std::atomic<bool> is_locked_out_ = false;
};

}  // namespace lockstep::io::remote
