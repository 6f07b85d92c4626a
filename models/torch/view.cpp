#include "models/torch/view.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models::pt2 {

std::int64_t elements_of(const Dims& sizes, std::size_t first_axis) {
  return std::accumulate(sizes.begin() + static_cast<std::ptrdiff_t>(first_axis), sizes.end(),
                         std::int64_t{1}, std::multiplies());
}

/// The steps from the stored value to a view: a reshape, slices, a permutation and repeats.
struct View::Arrangement {
  explicit Arrangement(const View& view) : shown(view.factors_), stored(view.fixed_) {
    // Unless the rank is too high, the stored axes stay apart, which keeps an image in its layout.
    if (shown.size() + stored.size() >= Shape::max_rank - 1) shown = merged(shown);
    std::ranges::copy_if(shown, std::back_inserter(stored), &Factor::stride);
    std::ranges::sort(stored, std::greater(), &Factor::stride);
    Factors moved = stored;
    std::erase_if(moved, [](const Factor& factor) { return factor.count == 1; });
    for (const Factor& factor : shown) {
      if (factor.stride == 0) continue;
      order.push_back(static_cast<int>(std::ranges::find(moved, factor) - moved.begin()));
    }
    sliced = shape_of(moved, &Factor::count);
  }

  template <class Size>
  static Shape shape_of(const Factors& factors, Size size) {
    Shape shape;
    for (const Factor& factor : factors) shape = shape.append(std::invoke(size, factor));
    return shape;
  }

  /// The whole value, and then what is left after each factor's slice.
  std::vector<Value> slices(Value whole) const {
    std::vector<Value> values{nn::reshape(whole, shape_of(stored, &Factor::extent))};
    for (int axis = 0; const Factor& factor : stored) {
      values.push_back(
          nn::slice(values.back(), axis++, {factor.first, factor.first + factor.count}));
    }
    return values;
  }

  Factors shown;
  /// Outermost in memory first.
  Factors stored;
  /// The shape after the slices, without the fixed factors, and its permutation.
  Shape sliced;
  std::vector<int> order;
};

View::View(const Dims& sizes) : sizes_(sizes) {
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 2) continue;
    factors_.push_back({elements_of(sizes, axis + 1), sizes[axis], 0, sizes[axis]});
  }
}

bool View::is_whole() const {
  const Factors all = merged(factors_);
  return fixed_.empty() && all.size() <= 1 &&
         (all.empty() || (all[0].stride == 1 && all[0].count == all[0].extent));
}

bool View::repeats_elements() const {
  return std::ranges::count(factors_, 0, &Factor::stride) > 0;
}

View::Factors View::merged(const Factors& factors) {
  Factors joined;
  for (const Factor& inner : factors) {
    if (joined.empty() || inner.count != inner.extent ||
        joined.back().stride != inner.stride * inner.extent) {
      joined.push_back(inner);
      continue;
    }
    Factor& outer = joined.back();
    outer = {inner.stride, outer.extent * inner.extent, outer.first * inner.extent,
             outer.count * inner.extent};
  }
  return joined;
}

std::optional<std::vector<View::Factors>> View::by_axis() const {
  const auto axes = by_axis(factors_);
  return axes ? axes : by_axis(merged(factors_));
}

std::optional<std::vector<View::Factors>> View::by_axis(const Factors& factors) const {
  Factors rest(factors.rbegin(), factors.rend());
  std::vector<Factors> axes;
  for (std::int64_t size : sizes_) {
    Factors& axis = axes.emplace_back();
    for (; size > 1; size /= axis.back().count) {
      const Factor next = rest.back();
      rest.pop_back();
      if (size % next.count == 0) {
        axis.push_back(next);
        continue;
      }
      const std::int64_t inner = next.count / size;
      if (next.count % size != 0 || next.extent % inner != 0 || next.first % inner != 0) return {};
      axis.push_back({next.stride * inner, next.extent / inner, next.first / inner, size});
      rest.push_back({next.stride, inner, 0, inner});
    }
  }
  return axes;
}

View View::with(const std::vector<Factors>& axes) const {
  View view;
  view.fixed_ = fixed_;
  for (const Factors& axis : axes) {
    std::int64_t& size = view.sizes_.emplace_back(1);
    for (const Factor& factor : axis) {
      size *= factor.count;
      if (factor.count > 1) {
        view.factors_.push_back(factor);
      } else if (factor.stride != 0) {
        view.fixed_.push_back(factor);
      }
    }
  }
  return view;
}

View View::reshaped(const Dims& sizes) const {
  if (elements_of(sizes) != elements_of(sizes_)) reject("has shapes that do not fit each other");
  View view = *this;
  view.sizes_ = sizes;
  return view;
}

std::optional<View> View::permuted(const std::vector<int>& axes) const {
  const auto before = by_axis();
  if (!before) return std::nullopt;
  std::vector<Factors> after;
  for (const int axis : axes) after.push_back((*before)[axis]);
  return with(after);
}

std::optional<View> View::narrowed(int axis, Range part) const {
  if (part.size() == sizes_[axis]) return *this;
  auto axes = by_axis();
  if (!axes) return std::nullopt;
  Factors& factors = (*axes)[axis] = merged((*axes)[axis]);
  const std::int64_t inner = sizes_[axis] / factors[0].count;
  if (part.begin % inner != 0 || part.end % inner != 0) return std::nullopt;
  factors[0].first += part.begin / inner;
  factors[0].count = part.size() / inner;
  return with(*axes);
}

std::optional<View> View::expanded(const Dims& sizes) const {
  if (sizes == sizes_) return *this;
  auto axes = by_axis();
  if (!axes) return std::nullopt;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != sizes_[axis]) (*axes)[axis] = {{0, sizes[axis], 0, sizes[axis]}};
  }
  return with(*axes);
}

Value View::read(Value stored, const Shape& shape) const {
  if (is_whole()) return nn::reshape(stored, shape);
  const Arrangement steps(*this);
  Value x = nn::permute(nn::reshape(steps.slices(stored).back(), steps.sliced), steps.order);
  if (repeats_elements()) {
    const auto once = [](const Factor& factor) { return factor.stride == 0 ? 1 : factor.count; };
    x = nn::expand(nn::reshape(x, Arrangement::shape_of(steps.shown, once)),
                   Arrangement::shape_of(steps.shown, &Factor::count));
  }
  return nn::reshape(x, shape);
}

Value View::write(Value stored, Value part) const {
  if (repeats_elements()) reject("writes to an expanded tensor");
  if (is_whole()) return part;
  const Arrangement steps(*this);
  std::vector<int> back(steps.order.size());
  for (int index = 0; const int axis : steps.order) back[axis] = index++;
  const std::vector<Value> slices = steps.slices(stored);
  part = nn::permute(nn::reshape(part, Arrangement::shape_of(steps.shown, &Factor::count)), back);
  part = nn::reshape(part, slices.back().shape());
  for (auto axis = static_cast<int>(steps.stored.size()) - 1; axis >= 0; --axis) {
    const auto [stride, extent, first, count] = steps.stored[axis];
    std::vector<Value> parts{part};
    if (first > 0) parts.insert(parts.begin(), nn::slice(slices[axis], axis, {0, first}));
    if (first + count < extent) {
      parts.push_back(nn::slice(slices[axis], axis, {first + count, extent}));
    }
    part = nn::concatenate(parts, axis);
  }
  return part;
}

}  // namespace lockstep::models::pt2
