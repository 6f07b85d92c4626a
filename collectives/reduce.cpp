#include "collectives/reduce.hpp"

#include <cmath>
#include <type_traits>

#include "core/half.hpp"

namespace lockstep::collectives {
namespace {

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
void reduce_as(void* into, const void* from, std::int64_t count, Reduction reduction) {
  const auto each = [&](auto combine) {
    auto* __restrict ours = static_cast<Stored*>(into);
    const auto* __restrict theirs = static_cast<const Stored*>(from);
    for (std::int64_t i = 0; i < count; ++i) {
      ours[i] = Stored(combine(Value(ours[i]), Value(theirs[i])));
    }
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

}  // namespace

void reduce(void* into, const void* from, std::int64_t count, DType dtype, Reduction reduction) {
  switch (dtype) {
    case DType::u8:
      return reduce_as<std::uint8_t>(into, from, count, reduction);
    case DType::i8:
      return reduce_as<std::int8_t>(into, from, count, reduction);
    case DType::u16:
      return reduce_as<std::uint16_t>(into, from, count, reduction);
    case DType::i16:
      return reduce_as<std::int16_t>(into, from, count, reduction);
    case DType::u32:
      return reduce_as<std::uint32_t>(into, from, count, reduction);
    case DType::i32:
      return reduce_as<std::int32_t>(into, from, count, reduction);
    case DType::u64:
      return reduce_as<std::uint64_t>(into, from, count, reduction);
    case DType::i64:
      return reduce_as<std::int64_t>(into, from, count, reduction);
    case DType::f16:
      return reduce_as<Float16, float>(into, from, count, reduction);
    case DType::bf16:
      return reduce_as<BFloat16, float>(into, from, count, reduction);
    case DType::f32:
      return reduce_as<float>(into, from, count, reduction);
    case DType::f64:
      return reduce_as<double>(into, from, count, reduction);
  }
}

}  // namespace lockstep::collectives
