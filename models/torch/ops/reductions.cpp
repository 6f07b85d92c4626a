// Reductions, scans and sorting.
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// Sorting compares every pair of elements.
constexpr std::int64_t longest_sorted_axis = 2048;

/// The tensor that a call reduces, and along which axes.
struct Reduced {
  explicit Reduced(Call& call) {
    call.ignore({"keepdim"});
    const Traced tensor = call.tensor();
    Dims dims = call.integers("dim");
    if (dims.empty()) {
      if (tensor.batch) reject_mixing();
      x = flatten(call.whole(tensor));
      axes = {0};
      return;
    }
    x = call.example(tensor);
    for (const std::int64_t dim : dims) axes.push_back(tensor.example_axis(dim));
  }

  Value x;
  std::vector<int> axes;
};

/// The axes are kept where PyTorch keeps them, since an image then stays in its layout.
template <class Reduce>
void add_reduction(Rules& rules, std::string_view names, Reduce reduce) {
  add(rules, names, [=](Call& call) {
    const Reduced input(call);
    return reduce(input.x, input.axes, call.flag("keepdim"));
  });
}

/// Like PyTorch's norms, it has a slope of 0 at 0.
Value root_of(Value x, double degree) {
  return where(x == 0, 0, pow(where(x == 0, 1, x), 1 / degree));
}

Value norm_of(Value x, double order, const std::vector<int>& axes) {
  if (std::isinf(order)) return (order > 0 ? amax : amin)(abs(x), axes, keepdim);
  if (order == 0) return sum(x != 0, axes, keepdim);
  if (order == 1) return sum(abs(x), axes, keepdim);
  return root_of(sum(order == 2 ? square(x) : pow(abs(x), order), axes, keepdim), order);
}

std::vector<Value> spread(Call& call) {
  const Reduced input(call);
  const auto correction = call.integer("correction", call.flag("unbiased", true) ? 1 : 0);
  const Value variance = var(input.x, input.axes, keepdim, static_cast<int>(correction));
  std::vector results{call.name().starts_with("std") ? root_of(variance, 2) : variance};
  if (call.name().ends_with("_mean")) results.push_back(mean(input.x, input.axes, keepdim));
  return results;
}

Results extreme(Call& call) {
  const bool largest = call.name().ends_with("max");
  if (call.has("other"))
    return (largest ? maximum : minimum)(call.term("self"), call.term("other"));
  const Reduced input(call);
  const Value places = (largest ? argmax : argmin)(input.x, input.axes[0], keepdim);
  if (call.name().starts_with("arg")) return places;
  if (!call.has("dim")) return (largest ? amax : amin)(input.x, input.axes, false);
  // Along an axis, only the first of equal extremes gets the gradient.
  return std::vector{gather(input.x, input.axes[0], places), places};
}

/// A running product, say, in log2(size) steps of doubling length.
Value scan(Value x, int axis, Value (*combine)(Value, Value)) {
  const std::int64_t size = x.shape()[axis];
  for (std::int64_t length = 1; length < size; length *= 2) {
    const Value later = combine(slice(x, axis, {length, size}), slice(x, axis, {0, size - length}));
    x = concatenate({slice(x, axis, {0, length}), later}, axis);
  }
  return x;
}

Value differences(Call& call) {
  const Traced tensor = call.tensor();
  const int axis = tensor.example_axis(call.integer("dim", -1));
  std::vector<Value> parts;
  for (const std::string_view name : {"prepend", "self", "append"}) {
    if (call.has(name)) parts.push_back(call.example(call.tensor(name)));
  }
  Value x = concatenate(parts, axis);
  for (std::int64_t order = call.integer("n", 1); order > 0; --order) {
    const std::int64_t size = x.shape()[axis];
    x = slice(x, axis, {1, size}) - slice(x, axis, {0, size - 1});
  }
  return x;
}

/// The elements that a stable sort puts in `part` of the axis, and their indices. An element's
/// place is the number of those that come before it.
std::vector<Value> sorted(Call& call, bool descending,
                          const std::function<Range(std::int64_t)>& part) {
  const Traced tensor = call.tensor();
  const int axis = tensor.example_axis(call.integer("dim", -1));
  const Value x = call.example(tensor);
  const std::int64_t size = x.shape()[axis];
  if (size > longest_sorted_axis) reject("sorts more than {} elements", longest_sorted_axis);
  const Value keys = transpose(detach(x), axis, -1);
  const Value own = unsqueeze(keys, -1);
  const Value other = unsqueeze(keys, -2);
  const Value index = arange(call.graph(), size);
  const Mask before =
      (descending ? other > own : other < own) | ((other == own) & (index < unsqueeze(index, 1)));
  const Value wanted = unsqueeze(slice(index, 0, part(size)), 1);
  const Value places =
      transpose(argmax(cast(unsqueeze(sum(before, -1), -2) == wanted, DType::f32), -1), axis, -1);
  return {gather(x, axis, places), places};
}

void add_sorting(Rules& rules) {
  add(rules, "sort argsort", [](Call& call) {
    call.ignore({"stable"});
    const auto both = sorted(call, call.flag("descending"), [](auto size) {
      return Range{0, size};
    });
    return call.name() == "sort" ? both : std::vector{both[1]};
  });
  add(rules, "topk", [](Call& call) {
    call.ignore({"sorted"});
    return sorted(call, call.flag("largest", true), [&](auto) {
      return Range{0, call.integer("k")};
    });
  });
  add(rules, "median", [](Call& call) {
    call.ignore({"keepdim"});
    if (!call.has("dim")) reject("has no dim");
    return sorted(call, false, [](auto size) { return Range{(size - 1) / 2, (size + 1) / 2}; });
  });
}

void add_along_axis(Rules& rules, std::string_view names, Value (*function)(Value, int)) {
  add(rules, names, [=](Call& call) {
    const Traced x = call.tensor();
    const int axis = x.example_axis(call.integer("dim"));
    return function(cast(call.example(x), call.result().dtype), axis);
  });
}

void add_distances(Rules& rules) {
  add(rules, "norm linalg_vector_norm linalg_norm", [](Call& call) {
    const Reduced input(call);
    const bool is_of_matrix =
        input.axes.size() == 2 || (!call.has("dim") && call.tensor().rank() == 2);
    if (call.name() == "linalg_norm" && call.has("ord") && is_of_matrix) {
      reject("is the norm of a matrix");
    }
    return norm_of(input.x, call.number(call.has("p") ? "p" : "ord", 2), input.axes);
  });
  add(rules, "cosine_similarity", [](Call& call) {
    const Value a = call.whole(call.tensor("x1"));
    const Value b = call.whole(call.tensor("x2"));
    const int rank = std::max(a.shape().rank(), b.shape().rank());
    const std::int64_t dim = call.integer("dim", 1);
    const int axis = static_cast<int>(dim < 0 ? dim : dim - rank);
    const auto unit = [&](Value x) {
      return x / maximum(norm_of(x, 2, {axis}), call.number("eps", 1e-8));
    };
    return sum(unit(a) * unit(b), axis);
  });
  add(rules, "pairwise_distance", [](Call& call) {
    call.ignore({"keepdim"});
    const Value apart = call.whole(call.tensor("x1")) - call.whole(call.tensor("x2"));
    return norm_of(apart + call.number("eps", 1e-6), call.number("p", 2), {-1});
  });
  add(rules, "cdist _cdist_forward", [](Call& call) {
    call.ignore({"compute_mode"});
    const Value apart =
        unsqueeze(call.whole(call.tensor("x1")), -2) - unsqueeze(call.whole(call.tensor("x2")), -3);
    return norm_of(apart, call.number("p", 2), {-1});
  });
  add(rules, "_weight_norm", [](Call& call) {
    const Value direction = call.weight("v");
    std::vector<int> axes(direction.shape().rank());
    std::iota(axes.begin(), axes.end(), 0);
    // A dim of -1 stands for the norm of the whole tensor.
    const std::int64_t dim = call.integer("dim", 0);
    std::erase(axes, dim < -1 ? dim + direction.shape().rank() : dim);
    return direction *
           (call.weight("g") / (axes.empty() ? abs(direction) : norm_of(direction, 2, axes)));
  });
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  using List = const std::vector<int>&;
  add_reduction(rules, "sum", [](Value x, List axes, bool keep) { return sum(x, axes, keep); });
  add_reduction(rules, "mean", [](Value x, List axes, bool keep) { return mean(x, axes, keep); });
  add_reduction(rules, "nansum", [](Value x, List axes, bool keep) {
    return sum(where(isnan(x), 0, x), axes, keep);
  });
  add_reduction(rules, "count_nonzero", [](Value x, List axes, bool) { return sum(x != 0, axes); });
  add_reduction(rules, "amax", amax);
  add_reduction(rules, "amin", amin);
  add_reduction(rules, "any", any);
  add_reduction(rules, "all", all);
  add_reduction(rules, "logsumexp", logsumexp);
  add_reduction(rules, "prod", [](Value x, List axes, bool) {
    return select(scan(x, axes[0], multiply), axes[0], -1);
  });
  add(rules, "var std var_mean std_mean", spread);
  add(rules, "max min argmax argmin", extreme);

  add_along_axis(rules, "softmax _softmax", softmax);
  add_along_axis(rules, "log_softmax _log_softmax", log_softmax);
  add_along_axis(rules, "_safe_softmax", [](Value x, int axis) {
    const Mask is_hidden = all(x == -INFINITY, axis, keepdim);
    return where(is_hidden, 0, softmax(where(is_hidden, 0, x), axis));
  });
  add_along_axis(rules, "cumsum", cumsum);
  add_along_axis(rules, "cumprod", [](Value x, int axis) { return scan(x, axis, multiply); });
  add(rules, "diff", differences);
  add_sorting(rules);
  add_distances(rules);
}

}  // namespace lockstep::models::pt2
