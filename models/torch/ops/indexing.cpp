// The operations that pick or place elements by their indices, and those that shift and pad them.
#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// The indices `row * row_step + column * column_step`, as [rows, columns].
Value index_grid(Graph& graph, std::int64_t rows, std::int64_t row_step, std::int64_t columns,
                 std::int64_t column_step) {
  return unsqueeze(arange(graph, rows), 1) * row_step + arange(graph, columns) * column_step;
}

Value look_up_rows(Call& call) {
  call.ignore({"sparse"});
  if (call.flag("scale_grad_by_freq")) reject_mixing();
  const Value ids = call.example(call.tensor("indices"));
  const Value rows = index_select(call.weight("weight"), 0, ids);
  const std::int64_t padding = call.integer("padding_idx", -1);
  if (padding < 0 || !call.graph().training()) return rows;
  return where(unsqueeze(ids == padding, -1), detach(rows), rows);
}

/// Cuts `x` down to the sizes of the indices, in all axes but one.
Value fitted_to(Call& call, Traced x, const Traced& indices, int but_axis) {
  if (x.batch && (!indices.batch || indices.batch->axis != x.batch->axis)) reject_mixing();
  // Along another axis than the indexed one, an example's place would choose its row.
  if (!x.batch && indices.batch && indices.batch->axis != but_axis) reject_mixing();
  call.depend_on(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != but_axis) x = x.narrowed(axis, {0, indices.size(axis)});
  }
  return call.whole(x);
}

Value gather_along(Call& call) {
  call.ignore({"sparse_grad"});
  const Traced x = call.tensor();
  const Traced indices = call.tensor("index");
  const int axis = x.along(call.integer("dim"));
  return gather(fitted_to(call, x, indices, axis), axis, call.whole(indices));
}

/// Combines `x` with the sums of what goes to each of its elements. `sum_of` scatters a value of
/// the source's shape. Where several elements replace one, PyTorch takes any, and this their mean.
Value scattered(Value x, Value source, bool accumulates,
                const std::function<Value(Value zeros, Value source)>& sum_of) {
  if (accumulates) return sum_of(x, source);
  const Value zeros = full(x.graph(), x.shape(), 0.0F);
  const Value count = sum_of(zeros, full(x.graph(), source.shape(), 1.0F));
  return where(count > 0, sum_of(zeros, source) / maximum(count, 1), x);
}

Value scatter_along(Call& call) {
  const Traced x = call.tensor();
  const Traced indices = call.tensor("index");
  const int axis = x.along(call.integer("dim"));
  const std::string reduce = call.text("reduce");
  if ((!reduce.empty() && reduce != "sum" && reduce != "add") || !call.flag("include_self", true)) {
    reject("reduces with something other than a sum");
  }
  if (indices.batch && (!x.batch || x.batch->axis != indices.batch->axis)) reject_mixing();
  if (x.batch && !indices.batch) reject_mixing();
  const Value places = call.whole(indices);
  const Value source = call.has("src") ? fitted_to(call, call.tensor("src"), indices, -1)
                                       : full(call.graph(), places.shape(), call.term("value"));
  return scattered(call.whole(x), source, !reduce.empty() || call.name().starts_with("scatter_add"),
                   [&](Value to, Value from) { return scatter_add(to, axis, places, from); });
}

/// index_add, index_copy and index_fill.
Value place_slices(Call& call) {
  const Traced x = call.tensor();
  const int axis = x.along(call.integer("dim"));
  const Value places = flatten(call.weight("index"));
  const Value target = call.whole(x);
  const Shape shape = target.shape().with(axis, places.shape()[0]);
  const Value source = call.has("source")
                           ? call.read(call.tensor("source"), shape) * call.term("alpha", 1)
                           : expand(call.value("value"), shape);
  return scattered(target, source, call.name().starts_with("index_add"),
                   [&](Value to, Value from) { return index_add(to, axis, places, from); });
}

/// x[a, :, b], as one index into the indexed axes, which are moved together and flattened.
struct AdvancedIndex {
  AdvancedIndex(Call& call, const Traced& x) {
    const std::vector<std::optional<Traced>> indices = call.optional_tensors("indices");
    std::vector<int> indexed;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool is_indexed = axis < std::ssize(indices) && indices[axis];
      (is_indexed ? indexed : order).push_back(axis);
      if (is_indexed) append(call, x, axis, *indices[axis]);
    }
    if (indexed.empty()) reject("has no index");
    // As in NumPy, the picked elements come first unless the indexed axes are neighbours.
    if (indexed.back() - indexed.front() + 1 == std::ssize(indexed)) first = indexed.front();
    for (const int axis : order) flat_sizes.push_back(x.size(axis));
    flat_sizes.insert(flat_sizes.begin() + first, count);
    order.insert(order.begin() + first, indexed.begin(), indexed.end());
  }

  void append(Call& call, const Traced& x, int axis, const Traced& index) {
    if (index.dtype() == DType::u8) reject("takes a mask, so its shape depends on the data");
    const std::int64_t size = x.size(axis);
    const bool is_batch = x.batch && x.batch->axis == axis;
    if (is_batch != index.storage().is_example_index || (is_batch && size != 1)) reject_mixing();
    call.depend_on(index);
    picks_own_row |= is_batch;
    differs_by_example |= index.batch.has_value();
    const Value given = is_batch ? full(call.graph(), Shape(index.sizes()), 0) : call.whole(index);
    // An index that is out of range must stay so, since that gives a NaN.
    const Value own = where(given >= size, -1, where(given < 0, given + size, given));
    flat = flat ? where((flat < 0) | (own < 0), -1, flat * size + own) : own;
    count *= size;
  }

  /// The permutation that brings the indexed axes together, at `first`.
  std::vector<int> order;
  int first = 0;
  std::int64_t count = 1;
  Dims flat_sizes;
  Value flat;
  bool picks_own_row = false;
  bool differs_by_example = false;
};

Value index(Call& call) {
  const Traced x = call.tensor();
  const AdvancedIndex index(call, x);
  return index_select(call.read(x.permuted(index.order), Shape(index.flat_sizes)), index.first,
                      index.flat);
}

/// x[mask] = number.
std::optional<Value> fill_by_mask(Call& call, const Traced& x) {
  const std::vector<std::optional<Traced>> indices = call.optional_tensors("indices");
  if (indices.empty() || !indices.back() || indices.back()->dtype() != DType::u8) return {};
  const Traced values = call.tensor("values");
  if (std::ranges::count_if(indices, [](const auto& one) { return one.has_value(); }) > 1 ||
      values.batch || elements_of(values.sizes()) != 1 || call.flag("accumulate")) {
    reject("takes a mask and several values, whose count depends on the data");
  }
  Dims sizes = indices.back()->sizes();
  sizes.insert(sizes.begin(), indices.size() - 1, 1);
  sizes.resize(x.rank(), 1);
  return where(call.operand(indices.back()->reshaped(sizes)), call.read(values, {}),
               call.operand(x));
}

Results index_put(Call& call) {
  const Traced x = call.tensor();
  if (const std::optional<Value> filled = fill_by_mask(call, x)) return *filled;
  const AdvancedIndex index(call, x);
  if (index.differs_by_example && !index.picks_own_row) reject_mixing();
  const Traced copy = x.cloned();
  const Traced arranged = copy.permuted(index.order);
  const Value target = call.read(arranged, Shape(index.flat_sizes));
  const Value places = index.flat;
  const Shape picked = index_select(target, index.first, places).shape();
  const Value source = call.whole(call.tensor("values").expanded(dims_of(picked)));
  const Value result =
      scattered(target, source, call.flag("accumulate"),
                [&](Value to, Value from) { return index_add(to, index.first, places, from); });
  std::vector<int> back(index.order.size());
  for (int place = 0; const int axis : index.order) back[axis] = place++;
  return Traced(result, arranged.sizes()).permuted(back);
}

Value pad_axes(Call& call) {
  const Traced x = call.tensor();
  const std::string mode = call.text("mode", call.name());
  const PadMode how = mode.starts_with("reflect")    ? PadMode::reflect
                      : mode.starts_with("replicat") ? PadMode::replicate
                      : mode == "circular"           ? PadMode::circular
                                                     : PadMode::constant;
  const Dims given = call.integers(call.has("pad") ? "pad" : "padding");
  const Value input = call.example(x);
  Dims amounts(2 * static_cast<std::size_t>(input.shape().rank()));
  for (std::int64_t pair = 0; pair < std::ssize(given) / 2; ++pair) {
    if (given[2 * pair] == 0 && given[2 * pair + 1] == 0) continue;
    const std::int64_t from_end = input.shape().rank() - 1 - x.example_axis(-1 - pair);
    std::copy_n(given.begin() + 2 * pair, 2, amounts.begin() + 2 * from_end);
  }
  return pad(input, amounts, how, static_cast<float>(call.number("value", 0)));
}

/// The columns minus the rows of the last two axes.
Value diagonals(Graph& graph, std::int64_t rows, std::int64_t columns) {
  return index_grid(graph, rows, -1, columns, 1);
}

Value triangle(Call& call) {
  const Traced x = call.tensor();
  const Value above = diagonals(call.graph(), x.size(x.along(-2)), x.size(x.along(-1)));
  const std::int64_t edge = call.integer("diagonal", 0);
  return where(call.name().starts_with("tril") ? above <= edge : above >= edge, call.example(x), 0);
}

Traced diagonal(Call& call) {
  const Traced x = call.tensor();
  const int rows = x.along(call.integer("dim1", 0));
  const int columns = x.along(call.integer("dim2", 1));
  const Traced last = x.moved(rows, -1).moved(columns > rows ? columns - 1 : columns, -1);
  Dims flat(last.sizes().begin(), last.sizes().end() - 1);
  flat.back() *= x.size(columns);
  const std::int64_t offset = call.integer("offset", 0);
  const Dims sizes = call.result().sizes;
  const Value places = arange(call.graph(), sizes.at(flat.size() - 1)) * (x.size(columns) + 1) +
                       (offset < 0 ? -offset * x.size(columns) : offset);
  return x.standing_for(index_select(call.read(last, Shape(flat)), -1, places), sizes);
}

/// Tensor.unfold: the windows along an axis, whose elements form a new last axis.
Traced windows_along(Call& call) {
  const Traced x = call.tensor();
  const int axis = x.along(call.integer("dimension"));
  const Value places = index_grid(call.graph(), call.result().sizes.at(axis), call.integer("step"),
                                  call.integer("size"), 1);
  const Value windows = index_select(call.whole(x), axis, places);
  Traced result = x.standing_for(windows, dims_of(windows.shape()));
  result.batch.reset();
  return result.moved(axis + 1, -1);
}

/// The patches of F.unfold and F.fold.
struct Patches {
  Patches(Call& call, std::int64_t height, std::int64_t width) {
    const Dims kernel = call.integers("kernel_size");
    const Dims dilation = call.integers("dilation");
    const Dims stride = call.integers("stride");
    const Dims padding = call.integers("padding");
    padded = {height + 2 * padding.at(0), width + 2 * padding.at(1)};
    amounts = {padding[1], padding[1], padding[0], padding[0]};
    const auto along = [&](std::size_t axis) {
      const std::int64_t reach = dilation.at(axis) * (kernel.at(axis) - 1) + 1;
      if (stride.at(axis) < 1) reject("has a stride of {}", stride[axis]);
      return index_grid(call.graph(), kernel[axis], dilation[axis],
                        (padded[axis] - reach) / stride[axis] + 1, stride[axis]);
    };
    const Value rows = along(0);
    const Value columns = along(1);
    places = flatten(reshape(rows * padded[1], {kernel[0], 1, -1, 1}) + unsqueeze(columns, 1));
  }

  Dims padded;
  Dims amounts;
  /// For each element of a patch and each patch, its place in the padded image.
  Value places;
};

Value unfold_patches(Call& call) {
  const Traced x = call.tensor();
  const Patches patches(call, x.size(x.along(-2)), x.size(x.along(-1)));
  const Value padded = pad(call.example(x), patches.amounts);
  return index_select(reshape(padded, {-1, elements_of(patches.padded)}), 1, patches.places);
}

Value fold_patches(Call& call) {
  const Dims size = call.integers("output_size");
  Patches patches(call, size.at(0), size.at(1));
  const Traced x = call.tensor();
  x.along(-1);
  x.along(-2);
  const Value columns = reshape(call.example(x), {-1, patches.places.shape()[0]});
  const Value zeros = full(call.graph(), {columns.shape()[0], elements_of(patches.padded)}, 0.0F);
  const Value sums = index_add(zeros, 1, patches.places, columns);
  for (std::int64_t& amount : patches.amounts) amount = -amount;
  return pad(reshape(sums, {-1, patches.padded[0], patches.padded[1]}), patches.amounts);
}

Value bucketize(Call& call) {
  const Value x = unsqueeze(call.operand(), -1);
  const Value boundaries = call.weight("boundaries");
  return sum(call.flag("right") ? x >= boundaries : x > boundaries, -1);
}

void add_shifts(Rules& rules) {
  add(rules,
      "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
      "replication_pad2d replication_pad3d",
      pad_axes);
  add(rules, "flip", [](Call& call) {
    const Traced x = call.tensor();
    Value y = call.example(x);
    for (const std::int64_t dim : call.integers("dims")) y = flip(y, x.example_axis(dim));
    return y;
  });
  add(rules, "roll", [](Call& call) {
    const Traced x = call.tensor();
    const Dims shifts = call.integers("shifts");
    const Dims dims = call.integers("dims");
    if (dims.size() != shifts.size()) reject("has no dims");
    Value y = call.example(x);
    for (std::size_t at = 0; at < dims.size(); ++at)
      y = roll(y, shifts[at], x.example_axis(dims[at]));
    return y;
  });
  add(rules, "tril triu", triangle);
  add(rules, "diagonal", diagonal);
  add(rules, "diag_embed", [](Call& call) {
    const Traced x = call.tensor();
    const std::int64_t size = x.size(x.along(-1));
    return where(diagonals(call.graph(), size, size) == 0, unsqueeze(call.example(x), -1), 0);
  });
  add(rules, "unfold", windows_along);
  add(rules, "im2col", unfold_patches);
  add(rules, "col2im", fold_patches);
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  add(rules, "embedding", look_up_rows);
  add(rules, "index_select", [](Call& call) {
    const Traced x = call.tensor();
    const int axis = x.example_axis(call.integer("dim"));
    return index_select(call.example(x), axis, flatten(call.whole(call.tensor("index"))));
  });
  add(rules, "gather", gather_along);
  add(rules, "scatter scatter_add scatter_reduce", scatter_along);
  add(rules, "index_add index_copy index_fill", place_slices);
  add(rules, "index _unsafe_index", index);
  add(rules, "index_put", index_put);
  add(rules, "one_hot",
      [](Call& call) { return one_hot(call.example(call.tensor()), call.integer("num_classes")); });
  add(rules, "bucketize", bucketize);
  add_shifts(rules);
}

}  // namespace lockstep::models::pt2
