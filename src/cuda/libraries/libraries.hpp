// The kernels that call cuBLASLt and cuDNN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <cublasLt.h>
#include <cudnn.h>

#include <lockstep/device/kernel.hpp>

#include "cuda/libraries/shapes.hpp"
#include "cuda/runtime.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cuda {

/// Throws an Error that says what the library could not do, unless the call succeeded.
void check(cublasStatus_t status, std::string_view action);
void check(cudnnStatus_t status, std::string_view action);

/// One GPU's handles. They serve one thread, and must outlive the kernels prepared with them.
class Libraries {
 public:
  /// Creates the handles for the GPU that is current.
  explicit Libraries(Precision precision);

  /// Such as "cuBLASLt 13.1.0 and cuDNN 9.19.0".
  static std::string versions();

  Precision precision() const { return precision_; }
  cublasLtHandle_t cublas() const { return cublas_.get(); }
  cudnnHandle_t cudnn() const { return cudnn_.get(); }

 private:
  Precision precision_;
  Owned<cublasLtHandle_t, cublasLtDestroy> cublas_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
};

/// A kernel that divides its scratch memory into parts. Each is aligned to the 256 bytes that
/// cuBLASLt asks of a workspace.
class KernelWithScratch : public Kernel {
 public:
  std::size_t scratch_bytes() const final { return bytes_ == 0 ? 0 : bytes_ + part_alignment; }

 protected:
  struct Part {
    std::size_t offset = 0;

    template <class T = std::byte>
    T* in(const Launch& launch) const {
      const std::size_t skipped =
          -reinterpret_cast<std::uintptr_t>(launch.scratch) % part_alignment;
      return reinterpret_cast<T*>(static_cast<std::byte*>(launch.scratch) + skipped + offset);
    }
  };

  Part reserve(std::size_t bytes) {
    const Part part{bytes_};
    bytes_ += (bytes + part_alignment - 1) / part_alignment * part_alignment;
    return part;
  }

 private:
  static constexpr std::size_t part_alignment = 256;

  std::size_t bytes_ = 0;
};

std::unique_ptr<Kernel> prepare(const kernels::Linear&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::MatMul&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::Attention&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::Conv&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights&, const Operands&, Libraries&);

/// The kernels that `prepare` makes for attention, from a shape that says how it is divided.
std::unique_ptr<Kernel> make_attention(const AttentionShape& shape, Libraries& libraries);
std::unique_ptr<Kernel> make_attention_backward(const AttentionShape& shape, Libraries& libraries);

}  // namespace lockstep::cuda
