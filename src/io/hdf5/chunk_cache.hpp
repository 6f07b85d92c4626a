// Keeps the unpacked chunks that were used last, of any number of data sets and files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace lockstep::io::hdf5 {

/// Several threads may use it at once.
class ChunkCache {
 public:
  using Chunk = std::shared_ptr<const std::vector<std::byte>>;
  /// The number that `add_dataset` gave, and the chunk's number in that data set.
  using Key = std::pair<std::int64_t, std::int64_t>;

  explicit ChunkCache(std::int64_t capacity) : capacity_(capacity) {}

  /// Returns the number of a new data set, whose chunks would take this many bytes here.
  std::int64_t add_dataset(std::int64_t bytes);
  /// Whether all chunks of all data sets fit in.
  bool holds_all() const;
  /// Returns the chunk, which `load` gives if it is not here. Other threads go on meanwhile.
  Chunk get(const Key& key, const std::function<std::vector<std::byte>()>& load);

 private:
  using Entries = std::list<std::pair<Key, Chunk>>;

  std::int64_t capacity_;
  mutable std::mutex mutex_;
  std::int64_t datasets_ = 0;
  double wanted_ = 0;
  std::int64_t used_ = 0;
  /// The most recently used comes first.
  Entries entries_;
  std::map<Key, Entries::iterator> places_;
};

}  // namespace lockstep::io::hdf5
