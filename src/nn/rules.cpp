#include "nn/rules.hpp"

#include <lockstep/nn/init.hpp>

#include "core/fail.hpp"
#include "graph/program.hpp"

namespace lockstep::nn {
namespace {

class LinearMapOp final : public Builtin<kernels::Spec> {
 public:
  explicit LinearMapOp(const LinearMap& map) : Builtin(map.forward), map_(map) {}

  std::string describe() const override { return map_.name; }
  Traits traits() const override { return map_.traits; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override {
    return {map_.output};
  }
  void backward(Backward& pass) const override {
    pass.input_gradients = call({map_.name + " backward",
                                 map_.backward,
                                 pass.output_gradients,
                                 {pass.inputs[0].type()},
                                 map_.traits});
  }

 private:
  LinearMap map_;
};

}  // namespace

Value apply(const LinearMap& map, Value x) {
  require_floats(map.name, x.type());
  return record<LinearMapOp>(map, {x});
}

int from_end(std::string_view who, const Shape& shape, int axis) {
  if (axis < -shape.rank() || axis >= shape.rank()) {
    reject("{}: the shape {} has no axis {}", who, to_string(shape), axis);
  }
  return axis < 0 ? axis : axis - shape.rank();
}

void require_floats(std::string_view who, const ValueType& x, int rank) {
  if (x.dtype != DType::f32) reject("{}: expected f32, found {}", who, to_string(x));
  if (x.shape.rank() < rank) {
    reject("{}: expected {} or more dimensions, found {}", who, rank, to_string(x.shape));
  }
}

void require_image(std::string_view who, const ValueType& x) {
  require_floats(who, x);
  if (!x.per_example || x.shape.rank() != 3) {
    reject("{}: expected an image [channels, height, width], found {}", who, to_string(x.shape));
  }
}

Shape slide(std::string_view who, const ValueType& x, const kernels::Window& window) {
  require_image(who, x);
  if (window.size < 1 || window.stride < 1 || window.padding < 0 || window.padding >= window.size) {
    reject("{}: the window is {}. Size and stride must be positive, and padding below the size.",
           who, format_window(window));
  }
  const auto outputs_along = [&](int axis) {
    const std::int64_t room = x.shape[axis] + 2 * window.padding - window.size;
    if (room < 0) {
      reject("{}: a window of [{}, {}] does not fit an image of {}", who, window.size, window.size,
             to_string(x.shape));
    }
    return room / window.stride + 1;
  };
  return {x.shape[0], outputs_along(1), outputs_along(2)};
}

std::string format_window(const kernels::Window& window) {
  std::string text = fmt::format("{0}x{0}", window.size);
  if (window.stride != 1) text += fmt::format(" stride {}", window.stride);
  if (window.padding != 0) text += fmt::format(" padding {}", window.padding);
  return text;
}

bool is_relu(const Operation& operation) {
  const auto* activate = spec_of<kernels::Activate>(operation);
  return activate != nullptr && activate->function == kernels::Activation::relu;
}

Value gradient_before_relu(const Backward& pass, bool relu) {
  const Value dy = pass.output_gradients[0];
  if (!relu) return dy;
  return call({"relu backward",
               kernels::ActivateBackward{},
               {dy, pass.outputs[0]},
               {dy.type()},
               {.layout = LayoutRule::any, .overwrites = {0}}})[0];
}

std::pair<Value, Value> norm_parameters(std::string_view name, Graph& graph, std::int64_t size,
                                        float epsilon) {
  if (!(epsilon > 0 && epsilon <= 1)) {
    reject("{}: expected an epsilon above 0 and at most 1, found {}", name, epsilon);
  }
  return {graph.parameter(member(name, "weight"), {size}, {init::constant(1), false}),
          graph.parameter(member(name, "bias"), {size}, {.decays = false})};
}

}  // namespace lockstep::nn
