// Activations. A new one is a formula over the functions of math.hpp, like most of these, and needs
// nothing else: it becomes one pass over memory on every device, forward and backward.
#include <lockstep/nn/ops.hpp>

#include "nn/rules.hpp"

namespace lockstep::nn {

Value relu(Value x) {
  return map_floats("relu", x, kernels::Opcode::relu);
}

Value gelu(Value x) {
  return map_floats("gelu", x, kernels::Opcode::gelu);
}

Value gelu_tanh(Value x) {
  return map_floats("gelu_tanh", x, kernels::Opcode::gelu_tanh);
}

Value silu(Value x) {
  return map_floats("silu", x, kernels::Opcode::silu);
}

Value leaky_relu(Value x, float slope) {
  return where(x > 0, x, slope * x);
}

Value elu(Value x, float alpha) {
  // The side that is not taken must not overflow, since its gradient is multiplied by 0.
  const Mask positive = x > 0;
  return where(positive, x, alpha * expm1(where(positive, 0, x)));
}

Value softplus(Value x) {
  // At 0, maximum gives half the gradient and abs none, which is the right slope.
  return maximum(x, 0) + log1p(exp(-abs(x)));
}

Value log_sigmoid(Value x) {
  return -softplus(-x);
}

Value mish(Value x) {
  return x * tanh(softplus(x));
}

Value hardsigmoid(Value x) {
  // Unlike with clamp, the slope at both corners is 0, as in PyTorch.
  return where(x <= -3, 0, where(x >= 3, 1, (x + 3) / 6));
}

Value hardswish(Value x) {
  return x * hardsigmoid(x);
}

}  // namespace lockstep::nn
