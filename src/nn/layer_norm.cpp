#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class LayerNorm final : public Builtin<kernels::LayerNorm> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("layer norm (epsilon {})", spec().epsilon);
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0], inputs[0].with(inputs[0].shape.with(-1, 2))};
  }

  void backward(Backward& pass) const override {
    const Value x = pass.inputs[0];
    const Value weight = pass.inputs[1];
    pass.input_gradients = call({"layer norm backward",
                                 kernels::LayerNormBackward{},
                                 {pass.output_gradients[0], x, weight, pass.outputs[1]},
                                 {x.type(), weight.type(), weight.type()},
                                 {.overwrites = {0}}});
  }
};

}  // namespace

Value layer_norm(std::string_view name, Value x, float epsilon) {
  require_floats(name, x.type(), x.type().per_example ? 1 : 2);
  const auto [weight, bias] = norm_parameters(name, x.graph(), x.shape()[-1], epsilon);
  return record<LayerNorm>(kernels::LayerNorm{epsilon}, {x, weight, bias});
}

}  // namespace lockstep::nn
