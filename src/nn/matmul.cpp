#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class MatMul final : public Builtin<kernels::MatMul> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    if (!spec().transpose_a && !spec().transpose_b) return "matmul";
    return fmt::format("matmul backward (to the {} factor)", spec().transpose_b ? "left" : "right");
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const std::int64_t rows = inputs[0].shape[spec().transpose_a ? -1 : -2];
    const std::int64_t columns = inputs[1].shape[spec().transpose_b ? -2 : -1];
    return {inputs[0].with(inputs[0].shape.with(-2, rows).with(-1, columns))};
  }

  // Only the backward pass transposes, so the forward pass has neither flag.
  void backward(Backward& pass) const override {
    const Value dy = pass.output_gradients[0];
    pass.input_gradients = {
        record<MatMul>(kernels::MatMul{.transpose_b = true}, {dy, pass.inputs[1]}),
        record<MatMul>(kernels::MatMul{.transpose_a = true}, {pass.inputs[0], dy})};
  }
};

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

Shape stack_of(Value x) {
  return x.shape().slice(0, x.shape().rank() - 2);
}

}  // namespace

Value matmul(Value a, Value b) {
  require_floats("matmul", a.type(), 2);
  require_floats("matmul", b.type(), 2);
  if (a.shape()[-1] != b.shape()[-2]) {
    reject("matmul: {} cannot multiply {}", to_string(a.shape()), to_string(b.shape()));
  }
  if (!b.type().per_example && b.shape().rank() == 2) return times_weight(a, b);

  const Shape stack = common_shape("matmul", stack_of(a), stack_of(b));
  const bool per_example = a.type().per_example || b.type().per_example;
  const auto stacked = [&](Value x) {
    return broadcast(x, stack.append(x.shape()[-2]).append(x.shape()[-1]), per_example);
  };
  return record<MatMul>(kernels::MatMul{}, {stacked(a), stacked(b)});
}

Value attention(Value qkv, std::int64_t heads, bool causal) {
  return record<Attention>(kernels::Attention{heads, causal}, {qkv});
}

}  // namespace lockstep::nn
