// Pieces of the shape, backward and fusion rules that several operations share.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "graph/builtin.hpp"

namespace lockstep::nn {

/// Throws unless `x` is f32 with at least `rank` dimensions. `who` begins the message.
void require_floats(std::string_view who, const ValueType& x, int rank = 0);

/// Throws unless `x` is an f32 [channels, height, width] image per example.
void require_image(std::string_view who, const ValueType& x);

/// The shape of the image `x` after `window` has slid over it. Throws if the window does not fit.
Shape slide(std::string_view who, const ValueType& x, const kernels::Window& window);

/// Describes a window, such as "3x3 stride 2 padding 1".
std::string format_window(const kernels::Window& window);

/// `axis` as a negative number, counted from the end. Throws if the shape has no such axis.
int from_end(std::string_view who, const Shape& shape, int axis);

/// An operation that is linear in its one input, so that its backward pass is one fixed kernel.
struct LinearMap {
  std::string name;
  kernels::Spec forward;
  kernels::Spec backward;
  ValueType output;
  Traits traits;
};

Value apply(const LinearMap& map, Value x);

/// The shape to which both broadcast. Throws if there is none.
Shape common_shape(std::string_view who, const Shape& a, const Shape& b);

/// Repeats `x` until it has the shape, and is per example if asked to be.
Value broadcast(Value x, const Shape& shape, bool per_example);

/// x times a weight that is [inputs, units].
Value times_weight(Value x, Value weight);

/// A ReLU that fuses with the max pooling after it becomes one of these.
std::shared_ptr<const Operation> make_max_pool(const kernels::MaxPool& spec);

bool is_relu(const Operation& operation);

/// For an operation that can add a residual and then apply a ReLU: its spec with `next` folded in,
/// if `next` is one of the two.
template <class Spec>
std::optional<Spec> fold_residual_or_relu(Spec spec, const Operation& next) {
  const auto* add = spec_of<kernels::Add>(next);
  if (add == nullptr && !is_relu(next)) return std::nullopt;
  spec.residual = add != nullptr;
  spec.relu = add == nullptr || add->relu;
  return spec;
}

/// The gradient before the ReLU that an operation applied last, if it applied one.
Value gradient_before_relu(const Backward& pass, bool relu);

/// A norm layer's weight, which starts at 1, and its bias. Throws unless `epsilon` is positive.
std::pair<Value, Value> norm_parameters(std::string_view name, Graph& graph, std::int64_t size,
                                        float epsilon);

/// The name of a layer's parameter or buffer, such as "fc.weight".
inline std::string member(std::string_view layer, std::string_view name) {
  return std::string(layer).append(".").append(name);
}

}  // namespace lockstep::nn
