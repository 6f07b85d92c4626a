// The operations that show a tensor's elements in another shape or order, and those that copy and
// join tensors. Most record nothing, and only change the view.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

std::vector<int> all_axes(const Traced& x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// A reshape keeps the elements in their order, so each example keeps its distance from the next.
Traced to_result_shape(Call& call, Traced x) {
  const TensorType type = call.result();
  Traced result = x.reshaped(type.sizes);
  if (!x.batch || !type.batch_axis) return result;
  const std::int64_t distance = x.batch->run * elements_of(x.sizes(), x.batch->axis + 1);
  const std::int64_t after = elements_of(type.sizes, *type.batch_axis + 1);
  const std::int64_t size = type.sizes[*type.batch_axis];
  if (distance % after != 0 || size % (distance / after) != 0) reject_mixing();
  result.batch = {*type.batch_axis, size, distance / after};
  return result;
}

/// All reshapes are one rule, since the file has the shape of the result.
Traced reshape(Call& call) {
  call.ignore({"size", "sizes", "shape", "other", "dim", "start_dim", "end_dim"});
  const bool copies = !call.type().is_contiguous && call.result().is_contiguous;
  return to_result_shape(call, copies ? call.tensor().cloned() : call.tensor());
}

Traced convert(Call& call) {
  call.ignore({"other"});
  const TensorType from = call.type();
  const TensorType to = call.result();
  const bool is_same = from.dtype == to.dtype && from.dtype_in_pytorch == to.dtype_in_pytorch;
  if (is_same && !call.flag("copy")) return call.tensor();
  if (to.dtype == DType::i32 && to.dtype_in_pytorch == DType::u8) {
    return {nn::cast(call.operand(), DType::i32) % 256, to.sizes};
  }
  return call.tensor().cloned();
}

Traced detach(Call& call) {
  const Traced x = call.tensor();
  if (x.dtype() != DType::f32) return x;
  return x.standing_for(nn::detach(call.example(x)), x.sizes());
}

Traced swapped(const Traced& x, std::int64_t first, std::int64_t second) {
  if (x.rank() < 2) return x;
  std::vector<int> axes = all_axes(x);
  std::swap(axes[x.wrap(first)], axes[x.wrap(second)]);
  return x.permuted(axes);
}

Traced permute(Call& call) {
  const Traced x = call.tensor();
  std::vector<int> axes;
  for (const std::int64_t dim : call.integers("dims")) axes.push_back(x.wrap(dim));
  return x.permuted(axes);
}

Traced move_axes(Call& call) {
  const Traced x = call.tensor();
  const Dims sources = call.integers("source");
  const Dims destinations = call.integers("destination");
  std::vector<int> rest = all_axes(x);
  std::map<int, int> placed;
  for (std::size_t index = 0; index < std::min(sources.size(), destinations.size()); ++index) {
    placed[x.wrap(destinations[index])] = x.wrap(sources[index]);
    std::erase(rest, x.wrap(sources[index]));
  }
  for (const auto& [to, from] : placed) {
    rest.insert(rest.begin() + std::min<std::ptrdiff_t>(to, std::ssize(rest)), from);
  }
  return x.permuted(rest);
}

/// An axis of several batches, as from cat([a, b]), can be cut between them.
Traced part_of(const Traced& x, int axis, Range part, std::int64_t step = 1) {
  Traced result = x.narrowed(axis, part, step);
  if (!result.batch || result.batch->axis != axis) return result;
  const std::int64_t run = result.batch->run;
  if (step != 1 || part.begin % run != 0 || part.end % run != 0) reject_mixing();
  result.batch->size = part.size();
  return result;
}

/// An end of a slice, as an index in a batch of one.
std::int64_t bound_of(const Traced& x, int axis, Size given) {
  const std::int64_t size = x.size(axis);
  const std::int64_t index = whole_number(given.value);
  const bool is_open = index == 0 || std::abs(index) >= INT32_MAX;
  if (!is_open && given.is_batched != (x.batch && x.batch->axis == axis)) reject_mixing();
  return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
}

Traced slice_of(Call& call, const Traced& x) {
  const int axis = x.wrap(call.integer("dim", 0));
  const Range part{bound_of(x, axis, call.size("start", 0)),
                   bound_of(x, axis, call.size("end", INT32_MAX))};
  return part_of(x, axis, part, call.integer("step", 1));
}

Traced narrow(Call& call) {
  const Traced x = call.tensor();
  const int axis = x.wrap(call.integer("dim"));
  if (call.size("length", 0).is_batched != (x.batch && x.batch->axis == axis)) reject_mixing();
  const std::int64_t begin = bound_of(x, axis, call.size("start", 0));
  return part_of(x, axis, {begin, begin + call.result().sizes.at(axis)});
}

Traced select_from(Call& call, const Traced& x) {
  const int axis = x.along(call.integer("dim"));
  const std::int64_t index = call.integer("index");
  const std::int64_t place = index < 0 ? index + x.size(axis) : index;
  return x.narrowed(axis, {place, place + 1});
}

/// The file has the sizes of the parts, whichever way they were asked for.
std::vector<Traced> split(Call& call) {
  call.ignore({"split_size", "split_sizes", "chunks", "sections", "indices"});
  const Traced x = call.tensor();
  const bool unbinds = call.name() == "unbind";
  const int axis = unbinds ? x.along(call.integer("dim", 0)) : x.wrap(call.integer("dim", 0));
  std::vector<Traced> parts;
  std::int64_t begin = 0;
  for (std::size_t index = 0; index < call.results(); ++index) {
    const std::int64_t size = unbinds ? 1 : call.result(index).sizes.at(axis);
    parts.push_back(size == 0 ? x : part_of(x, axis, {begin, begin + size}));
    begin += size;
  }
  if (begin != x.size(axis)) reject("has parts that overlap");
  return parts;
}

Results concatenate(Call& call) {
  std::vector<Traced> parts = call.tensors("tensors");
  std::erase_if(parts, [](const Traced& part) { return part.is_empty(); });
  const TensorType type = call.result();
  const int axis = parts.at(0).wrap(call.integer("dim", 0));
  std::vector<Value> values;
  if (type.batch_axis != axis) {
    for (const Traced& part : parts) values.push_back(call.example(part));
    return nn::concatenate(values, parts[0].example_axis(axis));
  }
  const std::optional<BatchAxis> first = parts[0].batch;
  for (Traced& part : parts) {
    if (!first || !part.batch || part.batch->run != first->run) reject_mixing();
    part.batch.reset();
    values.push_back(call.whole(part));
  }
  Traced joined(nn::concatenate(values, axis), type.sizes);
  joined.batch = {axis, type.sizes[axis], first->run};
  return joined;
}

Value stack(Call& call) {
  const TensorType type = call.result();
  const std::int64_t dim = call.integer("dim", 0);
  const auto axis = static_cast<int>(dim < 0 ? dim + std::ssize(type.sizes) : dim);
  std::vector<Value> values;
  for (const Traced& part : call.tensors("tensors")) values.push_back(call.example(part));
  const bool lacks_batch = type.batch_axis && type.sizes[*type.batch_axis] == 1;
  return nn::stack(values, lacks_batch && *type.batch_axis < axis ? axis - 1 : axis);
}

/// Repeats each axis up to the result's size: as a whole, or element by element.
Traced repeated(Call& call, const Traced& x, bool interleaves) {
  if (x.is_empty()) reject("computes with an empty tensor");
  const TensorType type = call.result();
  Dims once = x.sizes();
  once.insert(once.begin(), type.sizes.size() - std::min(type.sizes.size(), once.size()), 1);
  Dims apart;
  Dims many;
  for (std::size_t axis = 0; axis < once.size(); ++axis) {
    const std::int64_t times = type.sizes.at(axis) / once[axis];
    apart.insert(apart.end(), {interleaves ? once[axis] : 1, interleaves ? 1 : once[axis]});
    many.insert(many.end(), {interleaves ? once[axis] : times, interleaves ? times : once[axis]});
  }
  Traced result = x.reshaped(apart).expanded(many).reshaped(type.sizes);
  result.batch.reset();
  if (type.batch_axis) {
    const std::int64_t size = type.sizes[*type.batch_axis];
    const std::int64_t own = once[*type.batch_axis];
    // Where the batch size is the number of repeats, each example gets one of them.
    const std::int64_t run = x.batch       ? x.batch->run * (interleaves ? size / own : 1)
                             : interleaves ? size / own
                                           : size;
    result.batch = {*type.batch_axis, size, run};
  }
  return result.cloned();
}

Traced repeat_interleave(Call& call) {
  call.ignore({"output_size"});
  if (call.is_tensor("repeats")) reject("takes its repeats from a tensor");
  if (!call.has("dim")) reject("has no dim");
  return repeated(call, call.tensor(), true);
}

std::vector<Traced> meshgrid(Call& call) {
  std::vector<Traced> grids = call.tensors("tensors");
  const Dims sizes = call.result().sizes;
  const bool swaps = call.text("indexing") == "xy" && grids.size() > 1;
  for (std::size_t index = 0; index < grids.size(); ++index) {
    Dims line(sizes.size(), 1);
    line.at(swaps && index < 2 ? 1 - index : index) = elements_of(grids[index].sizes());
    grids[index] = grids[index].reshaped(line).expanded(sizes);
  }
  return grids;
}

/// Cuts the last three axes into the given ones, and puts those into another order.
Traced shuffled(const Traced& x, const Dims& cut, const std::vector<int>& order) {
  Dims sizes(x.sizes().begin(), x.sizes().begin() + x.along(-3));
  std::vector<int> axes(sizes.size());
  std::iota(axes.begin(), axes.end(), 0);
  for (const int axis : order) axes.push_back(x.rank() - 3 + axis);
  sizes.insert(sizes.end(), cut.begin(), cut.end());
  x.along(-2);
  x.along(-1);
  return x.reshaped(sizes).permuted(axes).cloned();
}

std::int64_t positive(Call& call, std::string_view name) {
  const std::int64_t number = call.integer(name);
  if (number < 1 || number > INT32_MAX) reject("has a {} of {}", name, number);
  return number;
}

void add_shuffles(Rules& rules) {
  add(rules, "pixel_shuffle", [](Call& call) {
    const Traced x = call.tensor();
    const std::int64_t by = positive(call, "upscale_factor");
    return shuffled(x, {x.size(-3) / (by * by), by, by, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2});
  });
  add(rules, "pixel_unshuffle", [](Call& call) {
    const Traced x = call.tensor();
    const std::int64_t by = positive(call, "downscale_factor");
    return shuffled(x, {x.size(-3), x.size(-2) / by, by, x.size(-1) / by, by}, {0, 2, 4, 1, 3});
  });
  add(rules, "channel_shuffle", [](Call& call) {
    const Traced x = call.tensor();
    const std::int64_t groups = positive(call, "groups");
    return x.reshaped({x.size(0), groups, x.size(x.along(1)) / groups, elements_of(x.sizes(), 2)})
        .permuted({0, 2, 1, 3})
        .cloned();
  });
}

void add_parts(Rules& rules) {
  add(rules, "slice", [](Call& call) { return slice_of(call, call.tensor()); });
  add(rules, "narrow", narrow);
  add(rules, "select", [](Call& call) { return select_from(call, call.tensor()); });
  add(rules, "split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split unbind", split);
  add(rules, "slice_scatter select_scatter", [](Call& call) {
    const Traced copy = call.tensor().cloned();
    const Traced part = (call.name() == "slice_scatter" ? slice_of : select_from)(call, copy);
    call.depend_on(part);
    part.write(call.whole(call.tensor("src")));
    return copy;
  });
  add(rules, "cat concat concatenate", concatenate);
  add(rules, "stack", stack);
}

}  // namespace

void add_view_rules(Rules& rules) {
  add(rules,
      "view _unsafe_view reshape view_as reshape_as flatten unflatten ravel squeeze squeeze_ "
      "unsqueeze unsqueeze_ atleast_1d atleast_2d",
      [](Call& call) {
        // view(dtype) would read the bits as another type.
        if (call.has("dtype")) reject("has the argument dtype");
        return reshape(call);
      });
  add(rules, "alias positive", [](Call& call) { return call.tensor(); });
  add(rules, "clone lift_fresh_copy _to_copy", [](Call& call) { return call.tensor().cloned(); });
  add(rules, "contiguous", [](Call& call) {
    const bool is_same = call.type().is_contiguous && call.result().is_contiguous;
    return is_same ? call.tensor() : call.tensor().cloned();
  });
  add(rules, "to type_as", convert);
  add(rules, "detach detach_", detach);

  add(rules, "permute", permute);
  add(rules, "transpose transpose_ swapdims", [](Call& call) {
    return swapped(call.tensor(), call.integer("dim0"), call.integer("dim1"));
  });
  add(rules, "swapaxes", [](Call& call) {
    return swapped(call.tensor(), call.integer("axis0"), call.integer("axis1"));
  });
  add(rules, "t t_ mT", [](Call& call) { return swapped(call.tensor(), -2, -1); });
  add(rules, "numpy_T", [](Call& call) {
    const std::vector<int> axes = all_axes(call.tensor());
    return call.tensor().permuted({axes.rbegin(), axes.rend()});
  });
  add(rules, "movedim moveaxis", move_axes);

  add(rules, "expand expand_as broadcast_to", [](Call& call) {
    call.ignore({"size", "other"});
    return call.tensor().expanded(call.result().sizes);
  });
  add(rules, "broadcast_tensors", [](Call& call) {
    std::vector<Traced> all = call.tensors("tensors");
    for (Traced& x : all) x = x.expanded(call.result().sizes);
    return all;
  });
  add(rules, "meshgrid", meshgrid);
  add(rules, "repeat tile", [](Call& call) {
    call.ignore({"repeats", "dims"});
    return repeated(call, call.tensor(), false);
  });
  add(rules, "repeat_interleave", repeat_interleave);
  add_parts(rules);
  add_shuffles(rules);
}

}  // namespace lockstep::models::pt2
