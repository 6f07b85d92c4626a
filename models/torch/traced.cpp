#include "models/torch/traced.hpp"

#include <algorithm>
#include <numeric>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models::pt2 {

Dims dims_of(const Shape& shape) {
  return {shape.begin(), shape.end()};
}

void reject_mixing() {
  reject("mixes the examples of a batch, so training would depend on the number of ranks");
}

Traced::Traced(Value value, const Dims& sizes)
    : storage_(std::make_shared<Storage>(Storage{value})), view_(sizes) {
  if (!value) return;
  // The view starts from the value's own axes, so that a slice or a permutation needs no reshape.
  view_ = View(dims_of(value.shape())).reshaped(sizes);
}

int Traced::wrap(std::int64_t dim) const {
  if (dim < -rank() || dim >= rank()) reject("names an axis that its tensor lacks");
  return static_cast<int>(dim < 0 ? dim + rank() : dim);
}

int Traced::along(std::int64_t dim) const {
  if (batch && batch->axis == wrap(dim)) reject_mixing();
  return wrap(dim);
}

Shape Traced::example_shape() const {
  Dims kept = sizes();
  if (batch && batch->size == 1) kept.erase(kept.begin() + wrap(batch->axis));
  return Shape(kept);
}

int Traced::example_axis(std::int64_t dim) const {
  const int axis = along(dim);
  return batch && batch->size == 1 && batch->axis < axis ? axis - 1 : axis;
}

template <class Change>
Traced Traced::viewed(Change change) const {
  if (const std::optional<View> changed = change(view_)) {
    Traced result = *this;
    result.view_ = *changed;
    return result;
  }
  return standing_for(read(Shape(sizes())), sizes()).viewed(change);
}

Traced Traced::reshaped(const Dims& sizes) const {
  return viewed([&](const View& view) { return view.reshaped(sizes); });
}

Traced Traced::permuted(const std::vector<int>& axes) const {
  std::vector<int> all(rank());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) reject("does not name each axis once");
  Traced result = viewed([&](const View& view) { return view.permuted(axes); });
  if (result.batch) {
    result.batch->axis =
        static_cast<int>(std::ranges::find(axes, result.batch->axis) - axes.begin());
  }
  return result;
}

Traced Traced::moved(int from, int to) const {
  std::vector<int> axes(rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + wrap(from));
  axes.insert(axes.begin() + wrap(to), wrap(from));
  return permuted(axes);
}

Traced Traced::narrowed(int axis, Range part, std::int64_t step) const {
  const std::int64_t whole = size(axis);
  if (part.begin < 0 || part.end > whole || part.empty() || step < 1) {
    reject("takes a part that its tensor lacks");
  }
  const std::int64_t count = (part.size() - 1) / step + 1;
  if (step == 1 || count == 1) {
    const Range taken{part.begin, part.begin + count};
    return viewed([&](const View& view) { return view.narrowed(axis, taken); });
  }
  Dims picked = sizes();
  picked[axis] = count;
  if (whole % step != 0) {
    return standing_for(nn::slice(read(Shape(sizes())), axis, part, step), picked);
  }
  // Every second element is one column of the axis cut into pairs.
  Dims rows = sizes();
  rows[axis] = whole / step;
  rows.insert(rows.begin() + axis + 1, step);
  return reshaped(rows)
      .narrowed(axis + 1, {part.begin % step, part.begin % step + 1})
      .narrowed(axis, {part.begin / step, part.begin / step + count})
      .reshaped(picked);
}

Traced Traced::expanded(const Dims& larger) const {
  const auto added = static_cast<int>(larger.size()) - rank();
  const auto fits = [](std::int64_t from, std::int64_t to) { return from == to || from == 1; };
  if (added < 0 || elements_of(larger) == 0 ||
      !std::equal(sizes().begin(), sizes().end(), larger.begin() + added, fits)) {
    reject("has shapes that do not fit each other");
  }
  Dims raised = sizes();
  raised.insert(raised.begin(), added, 1);
  Traced result = reshaped(raised).viewed([&](const View& view) { return view.expanded(larger); });
  if (result.batch) result.batch->axis += added;
  return result;
}

Traced Traced::cloned() const {
  // Values never change, so the two can share one. Only repeated elements cannot be written to.
  Traced copy = view_.repeats_elements() && !storage_->is_example_index
                    ? standing_for(read(example_shape()), sizes())
                    : *this;
  const bool is_current = storage_->writes_seen == *storage_->writes;
  copy.storage_ = std::make_shared<Storage>(Storage{.value = copy.storage_->value,
                                                    .writes_seen = is_current ? 0 : -1,
                                                    .is_example_index = storage_->is_example_index,
                                                    .problems = storage_->problems});
  return copy;
}

Traced Traced::standing_for(Value value, const Dims& new_sizes) const {
  Traced result(value, new_sizes);
  result.batch = batch;
  result.storage_->writes = storage_->writes;
  result.storage_->writes_seen = storage_->writes_seen;
  result.storage_->problems = storage_->problems;
  return result;
}

Value Traced::read(const Shape& shape) const {
  if (is_empty()) reject("computes with an empty tensor");
  if (storage_->is_example_index) {
    reject("computes with an example's place in the batch, which depends on the number of ranks");
  }
  if (storage_->writes_seen != *storage_->writes) {
    reject(
        "reads a tensor that was changed in place through a view. Make that change on a clone()");
  }
  Value& recorded = storage_->reads[{view_.reshaped({shape.elements()}), dims_of(shape)}];
  if (!recorded) recorded = view_.read(storage_->value, shape);
  return recorded;
}

void Traced::write(Value part) const {
  // What the view leaves must be up to date.
  if (!view_.is_whole()) read(example_shape());
  storage_->value = view_.write(storage_->value, nn::cast(part, dtype()));
  storage_->writes_seen = ++*storage_->writes;
  storage_->reads.clear();
}

}  // namespace lockstep::models::pt2
