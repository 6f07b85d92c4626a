// Runs one kernel of any device on host tensors. It reaches device memory only through a stream,
// so it knows nothing of a back end.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/device.hpp"
#include "device/kernel_specs.hpp"
#include "device/step_state.hpp"

namespace lockstep::test {

inline constexpr Layout image = Layout::image;

/// Variants of one back end, such as thread counts or precisions, or none if it cannot run here.
/// Its test program defines this function.
std::vector<std::unique_ptr<Device>> devices_under_test();

/// `value` is in PyTorch's order, whatever the layout.
struct Input {
  Tensor value;
  Layout layout = Layout::plain;
  /// False keeps an operand f32 that is usually an activation.
  bool has_batch = true;
};

struct Output {
  Shape shape;
  Layout layout = Layout::plain;
  DType dtype = DType::f32;
  /// The input whose address it shares.
  std::optional<std::size_t> over;
  /// What it holds before the run, if not NaNs.
  std::optional<Tensor> initial;
};

/// An output that the kernel reads too.
inline Output updated(const Tensor& value) {
  return {.shape = value.shape(), .dtype = value.dtype(), .initial = value};
}

/// `over` for a test that runs both in place and not.
inline std::optional<std::size_t> input_if(bool in_place, std::size_t input) {
  return in_place ? std::optional(input) : std::nullopt;
}

/// Prepares and runs a kernel, and returns its outputs. Throws if it changed an input or wrote
/// outside an output or its scratch. A run on NaNs at other addresses comes first, so that
/// anything kept from run to run spoils the result.
///
/// If the kernel computes in bf16 on a bf16 device, it gets its activations as bf16, and returns
/// them so. Throws if that would change an input's value. Other operands pass as they are.
std::vector<Tensor> run(Device& device, const kernels::Spec& spec, const std::vector<Input>& inputs,
                        const std::vector<Output>& outputs);

/// A record of step_state.hpp as an operand.
template <class Record>
Tensor to_operand(const Record& record) {
  Tensor tensor(DType::u8, record_type<Record>().shape);
  std::memcpy(tensor.bytes().data(), &record, sizeof(record));
  return tensor;
}

template <class Record>
Record to_record(const Tensor& tensor) {
  Record record;
  std::memcpy(static_cast<void*>(&record), tensor.bytes().data(), sizeof(record));
  return record;
}

}  // namespace lockstep::test
