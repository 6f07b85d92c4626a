#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64 };

/// Bytes per element.
LOCKSTEP_API std::size_t size_of(DType dtype);

/// The enumerator's name, such as "f32".
LOCKSTEP_API std::string_view to_string(DType dtype);

/// Whether the elements are floating-point numbers.
constexpr bool is_floating(DType dtype) {
  return dtype >= DType::f16;
}

/// The DType of a C++ arithmetic type.
template <class T>
requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  static_assert(sizeof(T) <= 8, "no DType is wider than 64 bits");
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::i8 : DType::u8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::i16 : DType::u16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::i32 : DType::u32;
  return std::is_signed_v<T> ? DType::i64 : DType::u64;
}

/// Converts `count` elements, which need not be aligned. Floats round to nearest; a value that an
/// integer type cannot hold throws InputError.
LOCKSTEP_API void convert(const void* from, DType from_type, void* to, DType to_type,
                          std::int64_t count);

}  // namespace lockstep
