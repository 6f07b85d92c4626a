#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include <lockstep/core/tensor.hpp>

namespace lockstep::io {

static_assert(std::endian::native == std::endian::little, "tensors go to disk as they are");

/// The unsigned number in up to 8 bytes, lowest first.
inline std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

/// The unsigned number in up to 8 bytes, highest first.
inline std::uint64_t big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const char byte : bytes) number = number << 8U | static_cast<std::uint8_t>(byte);
  return number;
}

/// Reverses the bytes of each element.
inline void swap_bytes(Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype());
  if (size == 1) return;
  for (std::span<std::byte> rest = tensor.bytes(); !rest.empty(); rest = rest.subspan(size)) {
    std::reverse(rest.data(), rest.data() + size);
  }
}

}  // namespace lockstep::io
