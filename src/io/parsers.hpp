// The parsers behind <lockstep/io/...>, for bytes that are not a file of their own: see
// `parse_bytes`. They throw InputErrors, to which the caller adds the name.
#pragma once

#include <lockstep/core/tensor.hpp>

#include "io/input_file.hpp"

namespace lockstep::io {

constexpr std::size_t most_npy_header_bytes = 1U << 20U;

/// How a .npy file holds its array.
struct NpyHeader {
  DType dtype;
  bool boolean;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

/// Reads up to the first element.
NpyHeader parse_npy_header(InputFile& file);
/// The array, from its elements as they were stored. Booleans become the type `booleans`.
Tensor arrange_npy(Tensor stored, const NpyHeader& header, DType booleans);

Tensor parse_npy(InputFile& file, DType booleans);
Tensor parse_idx(InputFile& file);
TensorMap parse_safetensors(InputFile& file);

}  // namespace lockstep::io
