// The kernels that stand on cuBLASLt and cuDNN.
#pragma once

#include <memory>
#include <string>

#include <lockstep/device/kernel.hpp>

#include "device/kernel_specs.hpp"

struct cublasLtContext;
struct cudnnContext;

namespace lockstep::cuda {

/// One GPU's handles. They serve one thread, and must outlive the kernels prepared with them.
class Libraries {
 public:
  /// For the GPU that is current.
  explicit Libraries(Precision precision);

  /// Such as "cuBLASLt 13.1.0 and cuDNN 9.19.0".
  static std::string versions();

  Precision precision() const { return precision_; }
  cublasLtContext* cublas() const { return cublas_.get(); }
  cudnnContext* cudnn() const { return cudnn_.get(); }

 private:
  struct Destroy {
    void operator()(cublasLtContext* handle) const;
    void operator()(cudnnContext* handle) const;
  };

  Precision precision_;
  std::unique_ptr<cublasLtContext, Destroy> cublas_;
  std::unique_ptr<cudnnContext, Destroy> cudnn_;
};

std::unique_ptr<Kernel> prepare(const kernels::Linear&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::MatMul&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::Attention&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::AttentionBackward&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::Conv&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData&, const Operands&, Libraries&);
std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights&, const Operands&, Libraries&);

}  // namespace lockstep::cuda
