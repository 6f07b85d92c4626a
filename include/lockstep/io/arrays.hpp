// Files that hold one array. They may be gzipped. A reader throws InputError, with the file's name,
// if the file is missing, damaged or of another kind.
#pragma once

#include <cstdint>
#include <filesystem>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/io/atomic_file.hpp>

namespace lockstep::io {

/// Reads NumPy's format, in either byte order and either axis order. DType has no booleans, so
/// they come as 0 and 1 of the type `booleans`.
LOCKSTEP_API Tensor read_npy(const std::filesystem::path& path, DType booleans = DType::u8);

/// Reads the format of MNIST.
LOCKSTEP_API Tensor read_idx(const std::filesystem::path& path);

/// Writes NumPy's format some rows at a time. The file appears whole or not at all.
class LOCKSTEP_API NpyWriter {
 public:
  /// Starts an array of the shape `whole`. Throws InputError if the path cannot be created.
  NpyWriter(const std::filesystem::path& path, DType dtype, const Shape& whole);

  /// Adds any number of rows. Their type and their other dimensions must be the array's.
  void append(const TensorView& rows);
  /// Puts the file in place. Every row must have been appended.
  void commit();

 private:
  AtomicFile file_;
  DType dtype_;
  Shape whole_;
  std::int64_t rows_ = 0;
};

}  // namespace lockstep::io
