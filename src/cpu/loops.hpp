// The loops of the memory-bound kernels. They divide work among the threads, and handle the partial
// vector at the end of an array.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include <lockstep/core/range.hpp>

#include "cpu/bf16.hpp"
#include "cpu/threads.hpp"

namespace lockstep::cpu {

/// A vector's place in an array. Unless it is `whole`, only its first `count` lanes exist.
template <bool whole>
struct Slot {
  std::int64_t index;
  int count;

  /// Lanes that do not exist read as 0.
  Floats load(const float* array) const {
    return whole ? cpu::load(array + index) : isa::load_first(array + index, count);
  }
  void store(float* array, Floats values) const {
    whole ? cpu::store(array + index, values) : isa::store_first(array + index, values, count);
  }

  Floats load(const BFloat16* array) const {
    return cpu::load(array + index, whole ? lanes : count);
  }
  void store(BFloat16* array, Floats values) const {
    cpu::store(array + index, values, whole ? lanes : count);
  }

  Ints load(const std::uint8_t* array) const {
    Bytes bytes{};
    std::memcpy(&bytes, array + index, whole ? lanes : count);
    return isa::widen(bytes);
  }
  void store(std::uint8_t* array, Ints values) const {
    const Bytes bytes = isa::narrow(values);
    std::memcpy(array + index, &bytes, whole ? lanes : count);
  }

  /// `values`, with `filler` in the lanes that do not exist.
  Floats pad(Floats values, float filler) const {
    return whole ? values : lane_numbers() < count ? values : splat(filler);
  }
  /// Each lane's index in the array.
  Ints indices() const { return lane_numbers() + static_cast<std::int32_t>(index); }
};

/// Calls `body(Slot)` for the vectors that cover `range`. Let `body` capture by value what it only
/// reads: the compiler would fetch a reference again after every store.
template <class Body>
[[gnu::always_inline, gnu::flatten]] inline void for_vectors(Range range, Body body) {
  std::int64_t index = range.begin;
  for (; index + lanes <= range.end; index += lanes) body(Slot<true>{index, lanes});
  if (index < range.end) body(Slot<false>{index, static_cast<int>(range.end - index)});
}

/// All bits set in the lanes that are NaN.
inline Ints is_nan(Floats values) {
  return values != values;  // NOLINT(misc-redundant-expression)
}

/// The sum of the lanes, added as a tree.
template <int Width = lanes>
float sum_of(Floats values) {
  if constexpr (Width == 1) {
    return values[0];
  } else {
    const auto swapped = [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(values, values, (I ^ Width / 2)...);
    };
    return sum_of<Width / 2>(values + swapped(std::make_integer_sequence<int, lanes>{}));
  }
}

/// The largest lane, if none is a NaN.
inline float max_of(Floats values) {
  float most = values[0];
  for (int lane = 1; lane < lanes; ++lane) most = std::max(most, values[lane]);
  return most;
}

/// How many items of `elements` elements each are worth waking a thread for.
inline std::int64_t grain_for(std::int64_t elements) {
  return ceil_div(32768, std::max<std::int64_t>(elements, 1));
}

/// Calls `body(item)` for `items` items of about `elements` elements each, on the threads.
template <class Body>
void for_items(Threads threads, std::int64_t items, std::int64_t elements, const Body& body) {
  threads.split(items, grain_for(elements), [&](Range share, int) {
    for (std::int64_t item = share.begin; item < share.end; ++item) body(item);
  });
}

/// Calls `body(Range)` on the threads for shares of `count` indices, each of which stands for
/// `elements` elements. Shares start on cache lines, so only the last ends in a part of a vector.
template <class Body>
void for_shares(Threads threads, std::int64_t count, std::int64_t elements, const Body& body) {
  constexpr std::int64_t line = 16;
  threads.split(ceil_div(count, line), grain_for(line * elements), [&](Range lines, int) {
    body(Range{lines.begin * line, std::min(lines.end * line, count)});
  });
}

/// Calls `body(row, Range columns)` for what `elements` covers of each row of a matrix.
template <class Body>
void for_parts_of_rows(Range elements, std::int64_t width, const Body& body) {
  for (std::int64_t row = elements.begin / width; row * width < elements.end; ++row) {
    const std::int64_t first = row * width;
    body(row,
         Range{std::max(elements.begin, first) - first, std::min(elements.end - first, width)});
  }
}

/// y = formula(x...), element by element. `y` may be one of the `x`.
template <class Output, class Formula, class... Input>
void map(Threads threads, std::int64_t count, Output* y, Formula formula, const Input*... x) {
  for_shares(threads, count, 1, [=](Range share) {
    for_vectors(share, [=](auto at) { at.store(y, formula(at.load(x)...)); });
  });
}

}  // namespace lockstep::cpu
