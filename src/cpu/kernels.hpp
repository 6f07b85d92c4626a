// The CPU's kernels, by the file that has each. Layout::image is [batch, height, width, channels].
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <lockstep/device/kernel.hpp>

#include "cpu/gemm/matrix.hpp"
#include "cpu/threads.hpp"
#include "device/kernel_parts.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cpu {

/// Equal arrays of floats in a kernel's scratch memory, such as one for each thread.
struct ScratchArrays {
  std::int64_t offset = 0;
  std::int64_t stride = 0;

  template <class T = float>
  T* in(const Launch& launch, std::int64_t index = 0) const {
    return reinterpret_cast<T*>(static_cast<float*>(launch.scratch) + offset + index * stride);
  }
};

/// A kernel that lays out its scratch memory while it is constructed.
class KernelWithScratch : public Kernel {
 public:
  std::size_t scratch_bytes() const final {
    return static_cast<std::size_t>(floats_) * sizeof(float);
  }

 protected:
  ScratchArrays reserve(std::int64_t floats, std::int64_t count = 1) {
    const ScratchArrays arrays{floats_, round_up(floats, floats_per_line)};
    floats_ += arrays.stride * count;
    return arrays;
  }

 private:
  std::int64_t floats_ = 0;
};

/// Returns `make(T{})`, where T is float or BFloat16.
template <class Make>
std::unique_ptr<Kernel> with_type(DType dtype, const Make& make) {
  return dtype == DType::bf16 ? make(BFloat16{}) : make(float{});
}

/// Finds a launch's operands as pointers that know their type.
class OperandTypes {
 public:
  explicit OperandTypes(Operands operands) : types_(std::move(operands)) {}

  ConstReals input(const Launch& launch, std::size_t index) const {
    return {launch.inputs[index], types_.inputs[index].dtype};
  }
  Reals output(const Launch& launch, std::size_t index) const {
    return {launch.outputs[index], types_.outputs[index].dtype};
  }

 private:
  Operands types_;
};

// linear.cpp
std::unique_ptr<Kernel> prepare(const kernels::Linear&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::MatMul&, const Operands&, Threads);

// conv/conv.cpp
std::unique_ptr<Kernel> prepare(const kernels::Conv&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights&, const Operands&, Threads);

// attention.cpp
std::unique_ptr<Kernel> prepare(const kernels::Attention&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward&, const Operands&, Threads);

// norms.cpp
std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::BatchStatistics&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::BatchNorm&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LayerNorm&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LayerNormBackward&, const Operands&, Threads);

// copies.cpp
std::unique_ptr<Kernel> prepare(const kernels::Permute&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Concat&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Split&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Slice&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SliceBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Constant&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Gather&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::ScatterAdd&, const Operands&, Threads);

// pooling.cpp
std::unique_ptr<Kernel> prepare(const kernels::MaxPool&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::MaxPoolBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AveragePool&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AveragePoolBackward&, const Operands&, Threads);

// map.cpp
std::unique_ptr<Kernel> prepare(const kernels::Map&, const Operands&, Threads);

// reductions.cpp
std::unique_ptr<Kernel> prepare(const kernels::SumAxis&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::MaxAxis&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::CumulativeSum&, const Operands&, Threads);

// random.cpp
/// Writes the uniform numbers of four elements for each of these blocks.
void draw_uniform(Random random, Range blocks, float* numbers);
std::unique_ptr<Kernel> prepare(const kernels::Uniform&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Dropout&, const Operands&, Threads);

// losses.cpp
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropy&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LinearCrossEntropy&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::TopK&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumValues&, const Operands&, Threads);

// updates.cpp
std::unique_ptr<Kernel> prepare(const kernels::SumSquares&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Decide&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SgdUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AdamWUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LarsUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LambDirection&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LambUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::TrackStatistics&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Scale&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Add&, const Operands&, Threads);

}  // namespace lockstep::cpu
