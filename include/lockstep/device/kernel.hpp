#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep {

/// Where a rank computes.
enum class DeviceKind : std::uint8_t { cpu, cuda };

/// The number format in which a device computes. Parameters, buffers, gradients and the optimizer's
/// state are f32 in all three.
enum class Precision : std::uint8_t {
  fp32,
  /// Matmuls and convolutions round their operands to 10 bits of mantissa.
  tf32,
  /// Activations and their gradients are bf16, and so are the operands of matmuls.
  bf16,
};

/// How a tensor's elements lie in memory.
enum class Layout : std::uint8_t {
  /// Row-major, as in PyTorch.
  plain,
  /// A [batch, channels, height, width] tensor whose channels lie last in memory, as convolutions
  /// prefer. A signal has one axis after its channels, and a volume three.
  image,
};

/// A kernel's operand. Its shape includes the batch dimension, which is never zero.
struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
  Layout layout = Layout::plain;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.elements()) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

/// The types of a kernel's inputs and outputs, which are fixed when it is prepared.
struct Operands {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

/// The addresses, in the device's memory, for one run of a kernel.
struct Launch {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  /// Kernel::scratch_bytes() of memory, aligned to 64 bytes, with nothing kept between runs.
  void* scratch = nullptr;
  /// The device library's own stream handle, such as a cudaStream_t; null on a CPU.
  void* stream = nullptr;

  template <class T = float>
  const T* input(std::size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }
  template <class T = float>
  T* output(std::size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// A computation prepared for fixed operand types. Running it allocates nothing.
class LOCKSTEP_API Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::size_t scratch_bytes() const { return 0; }
  /// Overwrites every output in full.
  virtual void run(const Launch& launch) = 0;
};

}  // namespace lockstep
