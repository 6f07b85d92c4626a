#include "collectives/reduce.hpp"

#include <cmath>
#include <span>
#include <type_traits>

#include "core/fail.hpp"
#include "core/half.hpp"
#include "core/wide_vectors.hpp"

namespace lockstep::collectives {
namespace {

/// How far ahead operands are prefetched. The hardware's prefetcher stops at the end of each page,
/// and shared memory seldom has huge pages.
constexpr std::int64_t prefetch_bytes = 2048;

template <class T>
T add(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return a + b;
  }
}

/// A comparison with NaN is false, so min and max keep a NaN in `a`. This keeps one in `b`.
template <class T>
T unless_nan(T b, T result) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(b) ? b : result;
  } else {
    return result;
  }
}

/// `Stored` is the type in memory and `Value` the one of the arithmetic. The loops have no branch,
/// and the compiler vectorises them.
template <class Stored, class Value = Stored>
void combine_as(const Operands& operands, Reduction reduction) {
  const auto each = [&](auto operation) {
    auto* into = static_cast<Stored*>(operands.into);
    const auto* left = static_cast<const Stored*>(operands.left);
    const auto* right = static_cast<const Stored*>(operands.right);
    auto* also = static_cast<Stored*>(operands.also);
    const auto run = [=](std::int64_t begin, std::int64_t count) {
#pragma omp simd
      for (std::int64_t i = begin; i < begin + count; ++i) {
        const auto result = Stored(operation(Value(left[i]), Value(right[i])));
        into[i] = result;
        also[i] = result;
      }
    };
    constexpr std::int64_t line = 64 / sizeof(Stored);
    constexpr std::int64_t lead = prefetch_bytes / sizeof(Stored);
    std::int64_t done = 0;
    for (const std::int64_t last = operands.count - lead - line; done <= last; done += line) {
      __builtin_prefetch(left + done + lead);
      __builtin_prefetch(right + done + lead);
      run(done, line);
    }
    run(done, operands.count - done);
  };
  switch (reduction) {
    case Reduction::sum:
    case Reduction::mean:
      return each([](Value a, Value b) { return add(a, b); });
    case Reduction::min:
      return each([](Value a, Value b) { return unless_nan(b, b < a ? b : a); });
    case Reduction::max:
      return each([](Value a, Value b) { return unless_nan(b, b > a ? b : a); });
  }
}

template <class T>
void divide_as(Elements elements, int divisor) {
  for (T& value :
       std::span(static_cast<T*>(elements.data), static_cast<std::size_t>(elements.count))) {
    value /= static_cast<T>(divisor);
  }
}

void combine_by_type(const Operands& operands, DType dtype, Reduction reduction) {
  switch (dtype) {
    case DType::u8:
      return combine_as<std::uint8_t>(operands, reduction);
    case DType::i8:
      return combine_as<std::int8_t>(operands, reduction);
    case DType::u16:
      return combine_as<std::uint16_t>(operands, reduction);
    case DType::i16:
      return combine_as<std::int16_t>(operands, reduction);
    case DType::u32:
      return combine_as<std::uint32_t>(operands, reduction);
    case DType::i32:
      return combine_as<std::int32_t>(operands, reduction);
    case DType::u64:
      return combine_as<std::uint64_t>(operands, reduction);
    case DType::i64:
      return combine_as<std::int64_t>(operands, reduction);
    case DType::f16:
      return combine_as<Float16, float>(operands, reduction);
    case DType::bf16:
      return combine_as<BFloat16, float>(operands, reduction);
    case DType::f32:
      return combine_as<float>(operands, reduction);
    case DType::f64:
      return combine_as<double>(operands, reduction);
  }
}

}  // namespace

void combine(const Operands& operands, DType dtype, Reduction reduction) {
  with_wide_vectors([&] { combine_by_type(operands, dtype, reduction); });
}

DType working_type(DType dtype, Reduction reduction) {
  if (reduction != Reduction::mean || size_of(dtype) == 8) return dtype;
  if (is_floating(dtype)) return DType::f32;
  return size_of(dtype) == 1 ? DType::i32 : DType::i64;
}

void divide(Elements elements, int divisor) {
  switch (elements.dtype) {
    case DType::i32:
      return divide_as<std::int32_t>(elements, divisor);
    case DType::u64:
      return divide_as<std::uint64_t>(elements, divisor);
    case DType::i64:
      return divide_as<std::int64_t>(elements, divisor);
    case DType::f32:
      return divide_as<float>(elements, divisor);
    case DType::f64:
      return divide_as<double>(elements, divisor);
    default:
      fail("no mean is taken in {}.", to_string(elements.dtype));
  }
}

void compress(void* floats, void* compressed, std::int64_t count) {
  auto* wide = static_cast<float*>(floats);
  auto* narrow = static_cast<std::uint16_t*>(compressed);
  with_wide_vectors([=] {
    for (std::int64_t i = 0; i < count; ++i) {
      const BFloat16 rounded(wide[i]);
      narrow[i] = rounded.bits;
      wide[i] = static_cast<float>(rounded);
    }
  });
}

void decompress(void* floats, const void* compressed, std::int64_t count) {
  auto* wide = static_cast<float*>(floats);
  const auto* narrow = static_cast<const BFloat16*>(compressed);
  with_wide_vectors([=] {
    for (std::int64_t i = 0; i < count; ++i) wide[i] = static_cast<float>(narrow[i]);
  });
}

void add_compressed(void* floats, const void* compressed, std::int64_t count) {
  auto* wide = static_cast<float*>(floats);
  const auto* narrow = static_cast<const BFloat16*>(compressed);
  with_wide_vectors([=] {
    for (std::int64_t i = 0; i < count; ++i) wide[i] += static_cast<float>(narrow[i]);
  });
}

}  // namespace lockstep::collectives
