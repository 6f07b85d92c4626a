// Pointers to activations, whose type depends on the precision.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <lockstep/core/dtype.hpp>

#include "core/half.hpp"

namespace lockstep::cpu {

/// Points to f32 or to bf16 numbers, and knows which.
template <bool constant>
class RealsOf {
  template <class T>
  using Pointer = std::conditional_t<constant, const T*, T*>;

 public:
  RealsOf() = default;
  RealsOf(Pointer<void> address, DType dtype)
      : address_(static_cast<Pointer<std::byte>>(address)), is_bf16_(dtype == DType::bf16) {}
  // NOLINTBEGIN(*-explicit-*): they convert as other pointers do.
  RealsOf(std::nullptr_t) {}
  RealsOf(Pointer<float> address) : RealsOf(address, DType::f32) {}
  RealsOf(Pointer<BFloat16> address) : RealsOf(address, DType::bf16) {}
  template <bool other>
  requires(constant && !other) RealsOf(RealsOf<other> from)
      : RealsOf(from.template as<void>(), from.is_bf16() ? DType::bf16 : DType::f32) {}
  // NOLINTEND(*-explicit-*)

  bool is_bf16() const { return is_bf16_; }
  std::int64_t element_bytes() const { return is_bf16_ ? 2 : 4; }

  template <class T>
  Pointer<T> as() const {
    return static_cast<Pointer<T>>(static_cast<Pointer<void>>(address_));
  }

  /// Calls `body` with a pointer of the numbers' own type.
  template <class Body>
  [[gnu::always_inline]] auto visit(const Body& body) const {
    return is_bf16_ ? body(as<BFloat16>()) : body(as<float>());
  }

  RealsOf& operator+=(std::int64_t count) {
    address_ += count * element_bytes();
    return *this;
  }
  RealsOf operator+(std::int64_t count) const { return RealsOf(*this) += count; }
  std::int64_t operator-(RealsOf other) const {
    return (address_ - other.address_) / element_bytes();
  }
  bool operator==(std::nullptr_t) const { return address_ == nullptr; }

 private:
  Pointer<std::byte> address_ = nullptr;
  bool is_bf16_ = false;
};

using Reals = RealsOf<false>;
using ConstReals = RealsOf<true>;

/// How many neighbouring terms of a sum of products one instruction takes from each operand.
template <class T>
inline constexpr std::int64_t terms_per_word = std::is_same_v<T, BFloat16> ? 2 : 1;

}  // namespace lockstep::cpu
