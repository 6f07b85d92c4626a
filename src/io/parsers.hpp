// The parsers behind <lockstep/io/...>, for bytes that are not a file of their own: see
// `parse_bytes`. They throw InputErrors, to which the caller adds the name.
#pragma once

#include <lockstep/core/tensor.hpp>

#include "io/input_file.hpp"

namespace lockstep::io {

constexpr std::size_t most_npy_header_bytes = 1U << 20U;

/// How a .npy or IDX file holds its array.
struct ArrayHeader {
  DType dtype;
  bool boolean;
  bool big_endian;
  bool fortran_order;
  Shape shape;

  std::int64_t bytes() const { return static_cast<std::int64_t>(TensorView{dtype, shape}.bytes()); }
};

/// These read up to the first element.
ArrayHeader parse_npy_header(InputFile& file);
ArrayHeader parse_idx_header(InputFile& file);
/// The array, from its elements as they were stored. Booleans become the type `booleans`.
Tensor arrange_npy(Tensor stored, const ArrayHeader& header, DType booleans);

Tensor parse_npy(InputFile& file, DType booleans);
Tensor parse_idx(InputFile& file);
TensorMap parse_safetensors(InputFile& file);

}  // namespace lockstep::io
