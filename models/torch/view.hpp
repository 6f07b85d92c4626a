// A PyTorch view of a stored value: the result of any chain of reshapes, permutations, slices and
// expansions. It records nothing until it is read, so such a chain costs at most one copy, and none
// where its steps cancel.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/graph/value.hpp>

#include "models/torch/exported.hpp"

namespace lockstep::models::pt2 {

std::int64_t elements_of(const Dims& sizes, std::size_t first_axis = 0);

class View {
 public:
  View() = default;
  /// All of the stored elements, in their order.
  explicit View(const Dims& sizes);

  const Dims& sizes() const { return sizes_; }
  /// Whether reading it takes no copy.
  bool is_whole() const;
  bool repeats_elements() const;
  /// How far apart its first two elements are stored.
  std::int64_t innermost_stride() const { return factors_.empty() ? 1 : factors_.back().stride; }

  /// The sizes must hold as many elements.
  View reshaped(const Dims& sizes) const;
  // These three give nothing if the axes cut across the stored ones. A whole view always has one.
  std::optional<View> permuted(const std::vector<int>& axes) const;
  std::optional<View> narrowed(int axis, Range part) const;
  /// The sizes have the same rank, and differ only where this view's are 1.
  std::optional<View> expanded(const Dims& sizes) const;

  /// Records what takes the view's elements out of `stored`, in a shape that holds as many.
  Value read(Value stored, const Shape& shape) const;
  /// Records `stored` with `part` in place of the view's elements, which may not repeat.
  Value write(Value stored, Value part) const;

  auto operator<=>(const View&) const = default;

 private:
  /// The stored value is cut into axes, of which each is one factor. One with a stride of 0 is
  /// not stored, and repeats the others.
  struct Factor {
    std::int64_t stride = 1;
    std::int64_t extent = 1;
    /// The indices that the view shows.
    std::int64_t first = 0;
    std::int64_t count = 1;

    auto operator<=>(const Factor&) const = default;
  };
  using Factors = std::vector<Factor>;
  struct Arrangement;

  static Factors merged(const Factors& factors);
  /// The factors of each axis.
  std::optional<std::vector<Factors>> by_axis() const;
  std::optional<std::vector<Factors>> by_axis(const Factors& factors) const;
  View with(const std::vector<Factors>& axes) const;

  Dims sizes_;
  /// In the order of the view's elements, outermost first. Each shows several indices.
  Factors factors_;
  /// Those that show only one.
  Factors fixed_;
};

}  // namespace lockstep::models::pt2
