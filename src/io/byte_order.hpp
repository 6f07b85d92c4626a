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

/// Reverses the bytes of each element of `size` bytes.
inline void swap_bytes(std::span<std::byte> elements, std::size_t size) {
  if (size == 1) return;
  for (; !elements.empty(); elements = elements.subspan(size)) {
    std::reverse(elements.data(), elements.data() + size);
  }
}

inline void swap_bytes(Tensor& tensor) {
  swap_bytes(tensor.bytes(), size_of(tensor.dtype()));
}

}  // namespace lockstep::io
