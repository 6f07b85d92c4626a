#pragma once

#include <cstddef>
#include <cstdint>

#include <cublasLt.h>

#include "cuda/libraries/libraries.hpp"
#include "cuda/libraries/shapes.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {

/// A GEMM on cuBLASLt, with its algorithm chosen. Both factors have one type.
class Gemm {
 public:
  /// What is added to the product.
  struct Terms {
    bool bias = false;
    bool residual = false;
    /// Whether the residual is expected at y's address. Elsewhere it may cost a copy.
    bool in_place = false;
  };

  struct Addresses {
    const void* a = nullptr;
    const void* b = nullptr;
    void* y = nullptr;
    /// Added to each row, in y's type, if the Gemm was made with a bias.
    const void* bias = nullptr;
    /// Added if the Gemm was made with a residual. It is one dense matrix like y, and may be y.
    const void* residual = nullptr;
  };

  Gemm(const Matmul& matmul, Terms terms, Libraries& libraries);

  std::size_t workspace_bytes() const { return choice_.workspaceSize; }
  /// `workspace` is aligned to 256 bytes, and the others as `alignment` says.
  void run(const Launch& launch, const Addresses& at, void* workspace);

 private:
  using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  static MatrixLayout describe(const Matrix& matrix, std::int64_t stack);
  void choose_algorithm(const Matmul& matmul);

  cublasLtHandle_t handle_;
  Terms terms_;
  Matrix result_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  MatrixLayout a_;
  MatrixLayout b_;
  MatrixLayout y_;
  /// Equal to `y_`. One descriptor for both C and D would tell cuBLASLt that they are one matrix.
  MatrixLayout residual_;
  cublasLtMatmulHeuristicResult_t choice_{};
  /// Whether the algorithm can read the residual from elsewhere than y.
  bool out_of_place_ = false;
};

}  // namespace lockstep::cuda
