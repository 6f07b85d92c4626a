#include "device/rig.hpp"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

#include "core/fail.hpp"

namespace lockstep::test {
namespace {

using Bytes = std::vector<std::byte>;

/// All bits set is a NaN of any width.
Bytes nans(std::size_t bytes) {
  Bytes filled(bytes, std::byte{0xFF});
  return filled;
}

/// Device memory between two guards, aligned to 64 bytes and no more.
class Guarded {
 public:
  Guarded(Device& device, Stream& stream, std::span<const std::byte> content)
      : stream_(&stream),
        bytes_(content.size()),
        buffer_(device.allocate(bytes_ + 2 * guard_bytes)) {
    const Guard guard = fresh_guard();
    stream.copy(buffer_.data(), guard.data(), guard_bytes);
    stream.copy(data(), content.data(), bytes_);
    stream.copy(data() + bytes_, guard.data(), guard_bytes);
    stream.synchronize();
  }

  std::byte* data() const { return buffer_.data() + guard_bytes; }

  /// The content. Throws if a guard has changed.
  Bytes read(std::string_view what) const {
    Bytes content(bytes_);
    Guard before = fresh_guard();
    Guard after = fresh_guard();
    stream_->copy(before.data(), buffer_.data(), guard_bytes);
    stream_->copy(content.data(), data(), bytes_);
    stream_->copy(after.data(), data() + bytes_, guard_bytes);
    stream_->synchronize();
    if (before != fresh_guard()) fail("the kernel wrote before the start of {}", what);
    if (after != fresh_guard()) fail("the kernel wrote past the end of {}", what);
    return content;
  }

 private:
  using Guard = std::vector<std::uint32_t>;
  static constexpr std::size_t guard_bytes = 4096 + 64;

  /// Signalling NaNs, in f32 and in bf16: using one spoils a result, and even adding 0 to one
  /// changes it.
  static Guard fresh_guard() {
    Guard guard(guard_bytes / sizeof(std::uint32_t), 0x7FA57FA5);
    return guard;
  }

  Stream* stream_;
  std::size_t bytes_;
  Buffer buffer_;
};

/// Runs `kernel` once on operands that are in their layouts already.
std::vector<Tensor> run_once(Device& device, Kernel& kernel, const std::vector<Input>& inputs,
                             const std::vector<Output>& outputs, std::vector<Guarded>& memory,
                             Stream& stream) {
  const auto place = [&](std::span<const std::byte> content) {
    memory.emplace_back(device, stream, content);
    return memory.size() - 1;
  };
  const std::size_t first_input = memory.size();
  std::vector<const void*> from;
  from.reserve(inputs.size());
  for (const Input& input : inputs) from.push_back(memory[place(input.value.bytes())].data());

  std::vector<Tensor> results;
  std::vector<std::size_t> homes;
  std::vector<void*> to;
  for (const Output& output : outputs) {
    const std::size_t bytes = results.emplace_back(output.dtype, output.shape).bytes().size();
    homes.push_back(output.over      ? first_input + *output.over
                    : output.initial ? place(output.initial->bytes())
                                     : place(nans(bytes)));
    to.push_back(memory[homes.back()].data());
  }
  const Guarded& scratch = memory[place(nans(kernel.scratch_bytes()))];

  stream.run(kernel, {.inputs = from, .outputs = to, .scratch = scratch.data()});

  scratch.read("its scratch");
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (std::ranges::count(homes, first_input + index) > 0) continue;
    if (!std::ranges::equal(memory[first_input + index].read("an input"),
                            inputs[index].value.bytes()))
      fail("the kernel changed input {}", index);
  }
  for (std::size_t index = 0; index < outputs.size(); ++index)
    std::ranges::copy(memory[homes[index]].read("an output"), results[index].bytes().begin());
  return results;
}

/// `run`, for operands that are in their layouts already.
std::vector<Tensor> run_as_laid_out(Device& device, const kernels::Spec& spec,
                                    const std::vector<Input>& inputs,
                                    const std::vector<Output>& outputs) {
  Operands operands;
  std::vector<Input> spoiled = inputs;
  for (auto& [value, layout, has_batch] : spoiled) {
    operands.inputs.push_back({value.dtype(), value.shape(), layout});
    if (is_floating(value.dtype())) std::ranges::fill(value.bytes(), std::byte{0xFF});
  }
  for (const Output& output : outputs)
    operands.outputs.push_back({output.dtype, output.shape, output.layout});

  const auto stream = device.make_stream();
  const auto kernel = device.prepare(spec, operands);
  std::vector<Guarded> memory;
  run_once(device, *kernel, spoiled, outputs, memory, *stream);
  return run_once(device, *kernel, inputs, outputs, memory, *stream);
}

/// The tensor with its bytes in another layout. Its shape stays PyTorch's.
Tensor relayout(const Tensor& tensor, Layout from, Layout to) {
  if (from == to) return tensor;
  const Shape& shape = tensor.shape();
  const std::int64_t size = shape.elements() / shape[0];
  const std::int64_t rows = from == Layout::plain ? shape[1] : size / shape[1];
  const std::int64_t columns = size / rows;
  const std::size_t bytes = size_of(tensor.dtype());
  Tensor moved = tensor;
  const std::byte* source = tensor.bytes().data();
  for (std::int64_t first = 0; first < shape.elements(); first += size) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column, source += bytes)
        std::memcpy(&moved.bytes()[(first + column * rows + row) * bytes], source, bytes);
    }
  }
  return moved;
}

template <class... Kinds>
bool is_any(const kernels::Spec& spec) {
  return (std::holds_alternative<Kinds>(spec) || ...);
}

/// Whether a bf16 device always gives it activations in bf16.
bool computes_in_bf16(const kernels::Spec& spec) {
  using namespace kernels;
  return is_any<MatMul, Linear, SumOuterProducts, Attention, AttentionBackward, Conv,
                ConvBackwardData, ConvBackwardWeights, MaxPool, MaxPoolBackward, AveragePool,
                AveragePoolBackward, BatchMoments, BatchNorm, BatchNormBackwardSums,
                BatchNormBackward, LayerNorm, LayerNormBackward, Dropout, CrossEntropy,
                CrossEntropyBackward, LinearCrossEntropy, TopK>(spec);
}

/// Whether an f32 input is bf16 on a bf16 device.
bool is_activation(const kernels::Spec& spec, std::size_t input) {
  using namespace kernels;
  if (const auto* linear = std::get_if<Linear>(&spec))
    return input == 0 || input == (linear->bias ? 3U : 2U);
  if (is_any<BatchNorm>(spec)) return input == 0 || input == 5;
  if (is_any<Conv, ConvBackwardData, LayerNorm, CrossEntropyBackward, LinearCrossEntropy>(spec))
    return input < 1;
  if (is_any<BatchNormBackwardSums, BatchNormBackward, LayerNormBackward>(spec)) return input < 2;
  if (is_any<AttentionBackward>(spec)) return input < 3;
  return true;
}

/// The same for the first output. No other ever is.
bool gives_activation(const kernels::Spec& spec) {
  using namespace kernels;
  return !is_any<SumOuterProducts, ConvBackwardWeights>(spec);
}

void autocast(const kernels::Spec& spec, std::vector<Input>& inputs, Output& output) {
  if (!computes_in_bf16(spec)) return;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    Tensor& value = inputs[index].value;
    if (value.dtype() != DType::f32 || !inputs[index].has_batch || !is_activation(spec, index))
      continue;
    Tensor narrowed = value.to(DType::bf16);
    if (narrowed.to(DType::f32) != value) fail("input {} has numbers that bf16 cannot hold", index);
    value = std::move(narrowed);
  }
  if (output.dtype == DType::f32 && gives_activation(spec)) output.dtype = DType::bf16;
}

}  // namespace

std::vector<Tensor> run(Device& device, const kernels::Spec& spec, const std::vector<Input>& inputs,
                        const std::vector<Output>& outputs) {
  std::vector<Input> laid_out = inputs;
  std::vector<Output> typed = outputs;
  if (device.precision() == Precision::bf16) autocast(spec, laid_out, typed[0]);
  for (Input& input : laid_out) input.value = relayout(input.value, Layout::plain, input.layout);
  std::vector<Tensor> results = run_as_laid_out(device, spec, laid_out, typed);
  for (std::size_t index = 0; index < outputs.size(); ++index)
    results[index] = relayout(results[index], outputs[index].layout, Layout::plain);
  return results;
}

}  // namespace lockstep::test
