#include "io/hdf5/chunk_cache.hpp"

namespace lockstep::io::hdf5 {
namespace {

/// The bookkeeping counts too, since chunks may be tiny.
std::int64_t cost_of(const ChunkCache::Chunk& chunk) {
  return std::ssize(*chunk) + 192;
}

}  // namespace

std::int64_t ChunkCache::add_dataset(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  wanted_ += static_cast<double>(bytes);
  return datasets_++;
}

bool ChunkCache::holds_all() const {
  const std::lock_guard lock(mutex_);
  return wanted_ <= static_cast<double>(capacity_);
}

ChunkCache::Chunk ChunkCache::get(const Key& key,
                                  const std::function<std::vector<std::byte>()>& load) {
  std::unique_lock lock(mutex_);
  if (const auto place = places_.find(key); place != places_.end()) {
    entries_.splice(entries_.begin(), entries_, place->second);
    return place->second->second;
  }
  lock.unlock();
  Chunk chunk = std::make_shared<const std::vector<std::byte>>(load());
  lock.lock();
  if (places_.contains(key) || cost_of(chunk) > capacity_) return chunk;
  entries_.emplace_front(key, chunk);
  places_[key] = entries_.begin();
  for (used_ += cost_of(chunk); used_ > capacity_; entries_.pop_back()) {
    used_ -= cost_of(entries_.back().second);
    places_.erase(entries_.back().first);
  }
  return chunk;
}

}  // namespace lockstep::io::hdf5
