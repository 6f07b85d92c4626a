#include "cpu/composed.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>
#include <variant>

#include "device/addend.hpp"
#include "device/kernel_parts.hpp"

namespace lockstep::cpu {
namespace {

using kernels::Opcode;

/// y = opcode(a, b)
std::unique_ptr<Kernel> binary(Opcode opcode, const TensorType& type, Device& cpu) {
  const kernels::Map map{
      {{Opcode::load}, {.opcode = Opcode::load, .immediate = 1}, {opcode, {0, 1, -1}}}, {2}};
  return cpu.prepare(map, {{type, type}, {type}});
}

/// y = x, in another type or layout.
std::unique_ptr<Kernel> converting(const TensorType& from, const TensorType& to, Device& cpu) {
  return cpu.prepare(kernels::Map{{{Opcode::load}}, {0}}, {{from}, {to}});
}

/// A copy of a launch's inputs or outputs, with one of them at another address.
template <class Address>
class Redirected {
 public:
  Redirected(std::span<const Address> all, std::size_t index, Address address) : size_(all.size()) {
    std::ranges::copy(all, addresses_.begin());
    addresses_[index] = address;
  }
  std::span<const Address> all() const { return std::span(addresses_).first(size_); }

 private:
  std::array<Address, 8> addresses_{};
  std::size_t size_;
};

/// The bytes of an operand that lies at the start of scratch memory, before the kernels' own.
std::size_t room_for(const TensorType& type) {
  return round_up(static_cast<std::int64_t>(type.bytes()), Buffer::alignment);
}

std::unique_ptr<Kernel> then_add(const kernels::Spec& spec, Operands operands, Device& cpu) {
  operands.inputs.pop_back();
  auto first = cpu.prepare(spec, operands);
  auto add = binary(Opcode::add, operands.outputs[0], cpu);
  const std::size_t room = room_for(operands.outputs[0]);
  const std::size_t bytes = room + std::max(first->scratch_bytes(), add->scratch_bytes());
  return make_kernel(
      bytes, [room, first = std::move(first), add = std::move(add)](const Launch& launch) {
        void* scratch = static_cast<std::byte*>(launch.scratch) + room;
        const Redirected<void*> outputs(launch.outputs, 0, launch.scratch);
        first->run({launch.inputs.first(launch.inputs.size() - 1), outputs.all(), scratch});
        const std::array<const void*, 2> terms{launch.inputs.back(), launch.scratch};
        add->run({terms, launch.outputs.first(1), scratch});
      });
}

std::unique_ptr<Kernel> relu_then_sums(const kernels::ReluAndBatchNormSums& spec, Operands operands,
                                       Device& cpu) {
  operands.inputs.pop_back();
  operands.outputs.erase(operands.outputs.begin());
  auto relu = binary(Opcode::relu_backward, operands.inputs[0], cpu);
  auto sums = cpu.prepare(kernels::BatchNormBackwardSums{spec.epsilon}, operands);
  const std::size_t bytes = std::max(relu->scratch_bytes(), sums->scratch_bytes());
  return make_kernel(bytes, [relu = std::move(relu), sums = std::move(sums)](const Launch& launch) {
    const std::array dy_and_y{launch.inputs.front(), launch.inputs.back()};
    relu->run({dy_and_y, launch.outputs.first(1), launch.scratch});
    const Redirected<const void*> inputs(launch.inputs.first(launch.inputs.size() - 1), 0,
                                         launch.outputs[0]);
    sums->run({inputs.all(), launch.outputs.subspan(1), launch.scratch});
  });
}

std::unique_ptr<Kernel> pack_weights(const Operands& operands, Device& cpu) {
  const TensorType& y = operands.outputs[0];
  const TensorType filled{y.dtype, operands.inputs[0].shape, y.layout};
  auto convert = converting(operands.inputs[0], filled, cpu);
  const std::size_t bytes = convert->scratch_bytes();
  return make_kernel(bytes, [y, filled, convert = std::move(convert)](const Launch& launch) {
    convert->run(launch);
    std::memset(launch.output<std::byte>(0) + filled.bytes(), 0, y.bytes() - filled.bytes());
  });
}

struct Conversion {
  std::size_t input;
  TensorType to;
};

/// An input that the CPU's own kernel takes in another type or layout: packed weights, or an image
/// that a convolution is to convert.
std::optional<Conversion> conversion_for(const kernels::Spec& spec, const Operands& operands) {
  const bool is_conv = std::holds_alternative<kernels::Conv>(spec);
  if (is_conv || std::holds_alternative<kernels::ConvBackwardWeights>(spec)) {
    const TensorType& y = is_conv ? operands.outputs[0] : operands.inputs[1];
    const TensorType x{y.dtype, operands.inputs[0].shape, Layout::image};
    if (operands.inputs[0] != x) return Conversion{0, x};
  }
  if (is_conv || std::holds_alternative<kernels::Linear>(spec) ||
      std::holds_alternative<kernels::ConvBackwardData>(spec)) {
    const TensorType w{DType::f32, operands.inputs[1].shape};
    if (operands.inputs[1] != w) return Conversion{1, w};
  }
  return std::nullopt;
}

std::unique_ptr<Kernel> after(const Conversion& conversion, const kernels::Spec& spec,
                              Operands operands, Device& cpu) {
  const std::size_t input = conversion.input;
  auto convert = converting(operands.inputs[input], conversion.to, cpu);
  operands.inputs[input] = conversion.to;
  auto rest = cpu.prepare(spec, operands);
  const std::size_t room = room_for(conversion.to);
  const std::size_t bytes = room + std::max(convert->scratch_bytes(), rest->scratch_bytes());
  return make_kernel(bytes, [input, room, convert = std::move(convert),
                             rest = std::move(rest)](const Launch& launch) {
    void* scratch = static_cast<std::byte*>(launch.scratch) + room;
    convert->run({launch.inputs.subspan(input, 1), std::span(&launch.scratch, 1), scratch});
    const Redirected<const void*> inputs(launch.inputs, input, launch.scratch);
    rest->run({inputs.all(), launch.outputs, scratch});
  });
}

}  // namespace

std::unique_ptr<Kernel> compose(const kernels::Spec& spec, const Operands& operands, Device& cpu) {
  check_fused_input(spec, operands);
  if (const auto plain = with_addend(spec, false)) return then_add(*plain, operands, cpu);
  if (const auto* sums = std::get_if<kernels::ReluAndBatchNormSums>(&spec))
    return relu_then_sums(*sums, operands, cpu);
  if (std::holds_alternative<kernels::PackWeights>(spec)) return pack_weights(operands, cpu);
  const auto conversion = conversion_for(spec, operands);
  return conversion ? after(*conversion, spec, operands, cpu) : nullptr;
}

}  // namespace lockstep::cpu
