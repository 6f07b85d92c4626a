#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "core/hash.hpp"
#include "data/files/together.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// Chains a value that has no padding into a hash.
template <class T>
requires std::has_unique_object_representations_v<T> std::uint64_t hash_value(
    const T& value, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(&value, 1)), seed);
}

/// A hash of the size and of four blocks of 16 KiB, the first and the last among them.
std::uint64_t sample_hash(const io::RandomFile& file);

/// A hash of every byte.
std::uint64_t whole_hash(const io::RandomFile& file, const Pulse& pulse);

}  // namespace lockstep::data
