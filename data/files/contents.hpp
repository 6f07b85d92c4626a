#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "core/hash.hpp"
#include "data/distributed.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// Files of no more than this in all are hashed in full.
constexpr std::int64_t most_bytes_in_full = 256 << 20;

/// What ranks compare of a file. Each is 0 if it was not looked at.
struct Contents {
  std::int64_t bytes = 0;
  /// Hashes: of a few blocks, and of every byte.
  std::uint64_t sampled = 0;
  std::uint64_t whole = 0;

  bool operator==(const Contents&) const = default;
};

/// What a file was when this rank first looked at it.
struct Snapshot {
  io::FileStamp stamp;
  Contents contents;
};

/// Chains a value that has no padding into a hash.
template <class T>
requires std::has_unique_object_representations_v<T> std::uint64_t hash_value(
    const T& value, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(&value, 1)), seed);
}

/// A hash of the size and of four blocks of 16 KiB, the first and the last among them.
std::uint64_t sample_hash(const io::RandomFile& file);

/// A hash of every byte.
std::uint64_t whole_hash(
    const io::RandomFile& file, const Heartbeat& heartbeat = [] {});
std::uint64_t whole_hash(std::span<const std::byte> bytes);

/// Without the hash of every byte.
Snapshot take_snapshot(const io::RandomFile& file);

}  // namespace lockstep::data
