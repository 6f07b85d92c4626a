// One array of an HDF5 file. The library says where its values lie. Reading and unpacking them then
// needs no lock, unless they have a rare filter or type. The caller adds the file's and the data
// set's names to any InputError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/shape.hpp>

#include "io/hdf5/boxes.hpp"
#include "io/hdf5/chunk_cache.hpp"
#include "io/hdf5/file.hpp"
#include "io/hdf5/filters.hpp"
#include "io/hdf5/packing.hpp"

namespace lockstep::io::hdf5 {

/// Several threads may read it at once.
class Dataset {
 public:
  /// Refuses a data set that holds no plain numbers, or needs a plugin.
  Dataset(std::shared_ptr<const File> file, std::string path, std::shared_ptr<ChunkCache> cache);

  /// Booleans are i8, so that they do not pass for pixels.
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// The shape of a chunk, if even one element of it cannot be read without unpacking all.
  std::optional<Shape> packed_chunk() const;
  /// The name of each axis, which may be empty.
  std::vector<std::string> axes() const;
  Packing packing() const;
  /// Whether the file lacks the last element, as it does if its writer stopped early. Such elements
  /// read as the fill value.
  bool ends_unwritten() const;

  /// Reads consecutive elements in row-major order, from the one numbered `first` on.
  void read(std::int64_t first, std::span<std::byte> to) const;
  void will_read(Range elements) const;

 private:
  struct StoredChunk {
    Range bytes;
    std::uint32_t skipped_filters = 0;
  };

  void inspect_chunks(std::int64_t creation);
  /// Returns nothing for a chunk that was never written, or cannot be found.
  std::optional<StoredChunk> locate(const Box& chunk) const;
  void read_box(const Box& box, std::byte* to) const;
  /// Reads `part` of a chunk into `box`. `to` is at the part's first element.
  void read_part(const Box& chunk, const Box& part, const Box& box, std::byte* to) const;
  std::vector<std::byte> load(const Box& chunk) const;
  /// Has the library read `part` into `box`, which starts at `to`.
  void read_with_library(const Box& part, const Box& box, std::byte* to) const;

  std::shared_ptr<const File> file_;
  std::string path_;
  std::shared_ptr<ChunkCache> cache_;
  std::int64_t number_in_cache_ = 0;
  Shape shape_;
  DType dtype_ = DType::f64;
  bool is_big_endian_ = false;
  /// Whether the stored type is `dtype_`. The library converts any other to f64.
  bool has_plain_type_ = false;
  /// Set if the elements lie in one piece, from this byte on.
  std::optional<std::int64_t> offset_;
  /// Set if they lie in chunks.
  std::optional<Shape> chunk_;
  /// Set if Lockstep can unpack the chunks by itself.
  std::optional<Pipeline> pipeline_;
};

}  // namespace lockstep::io::hdf5
