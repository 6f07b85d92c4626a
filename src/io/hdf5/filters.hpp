// Undoes the common filters of HDF5's chunks. The library would do so under its lock, one thread at
// a time, and it lacks h5py's LZF.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep::io::hdf5 {

/// The values are the filters' numbers in a file.
enum class Filter : std::uint16_t { deflate = 1, shuffle = 2, fletcher32 = 3, lzf = 32000 };

constexpr bool is_own_filter(int number) {
  return (number >= 1 && number <= 3) || number == static_cast<int>(Filter::lzf);
}

/// What a data set's chunks went through when they were written.
struct Pipeline {
  /// In the order of writing.
  std::vector<Filter> filters;
  std::size_t element_bytes = 1;
  std::size_t chunk_bytes = 0;

  /// Returns the `chunk_bytes` of a stored chunk, or throws InputError. Bit `i` of `skipped` says
  /// that this chunk did not go through filter `i`.
  std::vector<std::byte> undo(std::vector<std::byte> stored, std::uint32_t skipped) const;
};

}  // namespace lockstep::io::hdf5
