// An HDF5 or NetCDF-4 file, which is read through the HDF5 library. Nothing in the file can make
// the library open another: external links, external storage and virtual data sets are refused, and
// no plugin is loaded. The caller adds the file's name to any InputError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/range.hpp>

namespace lockstep::io::hdf5 {

/// Where a file's bytes come from. Several threads call the functions at once.
struct Bytes {
  std::int64_t size = 0;
  /// Fills the span with the bytes from an offset on.
  std::function<void(std::int64_t, std::span<std::byte>)> read;
  std::function<void(Range)> will_read = [](Range) {};
};

/// Any number of files may exist, and several threads may use one. The library keeps only those
/// open that were used last, since each takes much memory.
class File {
 public:
  explicit File(Bytes bytes);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const Bytes& bytes() const { return bytes_; }
  /// Whether the path leads to a data set, or out of the file.
  bool has(const std::string& path) const;
  /// The paths for which `has` holds, without a leading slash. It leaves out the coordinates of
  /// axes, which NetCDF often calls "x" and "y".
  std::vector<std::string> paths() const;

  /// The library's identifier of a data set. It is valid while the caller holds a Lock and uses no
  /// other file.
  std::int64_t dataset_id(const std::string& path) const;

 private:
  struct Opened;

  Opened& opened() const;

  Bytes bytes_;
  /// The Lock guards it.
  mutable std::unique_ptr<Opened> opened_;
};

}  // namespace lockstep::io::hdf5
