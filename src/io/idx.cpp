// IDX: two zero bytes, a type, a dimension count, a u32 per dimension, the data. All big-endian.
#include <vector>

#include <lockstep/io/arrays.hpp>

#include "io/byte_order.hpp"
#include "io/parsers.hpp"

namespace lockstep::io {
namespace {

DType read_type(InputFile& file) {
  switch (big_endian(file.read(3))) {  // clang-format off
    case 0x08: return DType::u8;
    case 0x09: return DType::i8;
    case 0x0B: return DType::i16;
    case 0x0C: return DType::i32;
    case 0x0D: return DType::f32;
    case 0x0E: return DType::f64;
    default: file.reject_kind("an IDX file");
  }  // clang-format on
}

}  // namespace

Tensor parse_idx(InputFile& file) {
  const DType dtype = read_type(file);
  std::vector<std::int64_t> dims(big_endian(file.read(1)));
  for (std::int64_t& size : dims) size = static_cast<std::int64_t>(big_endian(file.read(4)));
  Tensor tensor = file.read_tensor(dtype, Shape(dims));
  swap_bytes(tensor);
  return tensor;
}

Tensor read_idx(const std::filesystem::path& path) {
  return parse_file(path, parse_idx);
}

}  // namespace lockstep::io
