// Attention.
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Attention final : public Builtin<kernels::Attention> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("{}attention ({} heads)", spec().causal ? "causal " : "", spec().heads);
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const ValueType& qkv = inputs[0];
    require_floats("attention", qkv);
    if (!qkv.per_example || qkv.shape.rank() != 2 || qkv.shape[1] % 3 != 0) {
      reject("attention: expected [tokens, 3 * width], found {}", to_string(qkv.shape));
    }
    const std::int64_t width = qkv.shape[1] / 3;
    if (spec().heads < 1 || width % spec().heads != 0) {
      reject("attention: {} heads do not divide a width of {}", spec().heads, width);
    }
    return {qkv.with({qkv.shape[0], width}), qkv.with({spec().heads, qkv.shape[0]})};
  }

  void backward(Backward& pass) const override {
    const Value qkv = pass.inputs[0];
    pass.input_gradients = call({"attention backward",
                                 kernels::AttentionBackward{spec().heads, spec().causal},
                                 {pass.output_gradients[0], qkv, pass.outputs[0], pass.outputs[1]},
                                 {qkv.type()}});
  }
};

}  // namespace

Value attention(Value qkv, std::int64_t heads, bool causal) {
  return record<Attention>(kernels::Attention{heads, causal}, {qkv});
}

}  // namespace lockstep::nn
