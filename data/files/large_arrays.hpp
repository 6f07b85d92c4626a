// Keeps the large arrays of IDX, .npy and .npz files on disk. A plain one is read where it lies. A
// compressed one cannot be read from the middle, so it is unpacked into the cache first. The caller
// adds the file's name to any InputError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "data/arrays/array.hpp"
#include "data/files/open_files.hpp"
#include "io/parsers.hpp"

namespace lockstep::data {

/// An array stays on disk if it is larger than this, over all files of the data set.
constexpr std::int64_t most_array_bytes_in_memory = 64 << 20;

/// Whether each example's elements lie together.
bool has_rows(const io::ArrayHeader& header);

/// Returns the array whose elements lie in the file from the byte `start` on.
Array in_place(const OpenFile& file, std::int64_t start, const io::ArrayHeader& header);

class LargeArrays {
 public:
  /// Fills the start of the span, and returns how many bytes it got. It gets fewer only at the end.
  using ReadSome = std::function<std::size_t(std::span<std::byte>)>;

  LargeArrays(const FileSet& files, const OpenOptions& options);

  /// Whether an array of one file should stay on disk, if the other files have one like it.
  bool is_large(const io::ArrayHeader& header) const;
  /// Returns the array from its copy in the cache. If there is none yet, `read_some` gives its
  /// elements. `member` tells it from the file's other arrays.
  Array unpacked(const DataFile& file, const std::string& member, const io::ArrayHeader& header,
                 const ReadSome& read_some, const Heartbeat& heartbeat);

 private:
  std::int64_t files_;
  const OpenOptions& options_;
  std::shared_ptr<const Cache> cache_;
};

/// Deals the files out among the ranks of each host, which `unpack` their arrays into the cache.
/// Otherwise all ranks would do so at once. All ranks call it together.
void unpack_once_per_host(const FileSet& files, const Peers& peers,
                          const std::function<void(std::size_t file, const Heartbeat&)>& unpack);

}  // namespace lockstep::data
