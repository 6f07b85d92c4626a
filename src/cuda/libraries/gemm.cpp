// Linear layers and matmul on cuBLASLt. cuBLAS is column-major, and reads each of our matrices as
// its transpose. As y' = b' a', our b is its A and our a its B, each with the flag that it had. Our
// columns are its rows, along which its bias lies.
#include "cuda/libraries/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/fail.hpp"
#include "cuda/libraries/glue.hpp"
#include "cuda/libraries/libraries.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {
namespace {

/// What NVIDIA recommends for Hopper.
constexpr std::uint64_t most_workspace_bytes = std::uint64_t{32} << 20U;

// The type of `value` must be the one that cublasLt.h gives for the attribute.

template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  check(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(T)), "describe a matmul");
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(T)), "describe a matrix");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
         T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(T)),
        "take a preference");
}

std::int32_t operation_of(bool transposed) {
  return transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

bool works_out_of_place(const cublasLtMatmulAlgo_t& algorithm) {
  std::int32_t supported = 0;
  std::size_t written = 0;
  check(cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT,
                                          &supported, sizeof(supported), &written),
        "describe an algorithm");
  return supported != 0;
}

class GemmKernel final : public KernelWithScratch {
 public:
  /// Only the bias, the residual and the ReLU of `extras` count. `in_place` is as in Gemm::Terms.
  GemmKernel(const Matmul& given, const kernels::Linear& extras, Libraries& libraries,
             bool in_place = false)
      : given_(given),
        computed_(as_computed(given, libraries.precision())),
        extras_(extras),
        gemm_(computed_, {gemm_adds_bias(), extras.residual && computed_.y == given.y, in_place},
              libraries),
        workspace_(reserve(gemm_.workspace_bytes())),
        a_(reserve_if_changed(given.a, computed_.a)),
        b_(reserve_if_changed(given.b, computed_.b)),
        y_(reserve_if_changed(given.y, computed_.y)) {
    if (gemm_adds_bias()) bias_ = reserve_if_changed(bias_in(DType::f32), bias_in(given.y.dtype));
  }

  void run(const Launch& launch) override {
    Gemm::Addresses at{.a = staged(launch, 0, given_.a, computed_.a, a_),
                       .b = staged(launch, 1, given_.b, computed_.b, b_),
                       .y = y_ ? y_->in(launch) : launch.outputs[0]};
    Epilogue epilogue{.relu = extras_.relu};
    if (gemm_adds_bias()) {
      at.bias = staged(launch, 2, bias_in(DType::f32), bias_in(given_.y.dtype), bias_);
    } else if (extras_.bias) {
      epilogue.bias = launch.input(2);
    }
    if (extras_.residual) (y_ ? epilogue.residual : at.residual) = launch.inputs.back();

    gemm_.run(launch, at, workspace_.in(launch));
    if (y_ || !epilogue.does_nothing())
      copy_matrix(launch, computed_.y, at.y, given_.y, launch.outputs[0], epilogue);
  }

 private:
  /// A pass that runs anyway adds the bias for nothing. cuBLASLt's ReLU would turn a NaN into 0,
  /// and it does not promise an epilogue for rows that are not aligned.
  bool gemm_adds_bias() const {
    return extras_.bias && !extras_.relu && computed_.y == given_.y &&
           std::min({alignment(computed_.a), alignment(computed_.b), alignment(computed_.y)}) >= 16;
  }

  Matrix bias_in(DType dtype) const { return {dtype, 1, given_.y.columns}; }

  std::optional<Part> reserve_if_changed(const Matrix& given, const Matrix& computed) {
    if (given == computed) return std::nullopt;
    return reserve(whole_stack(computed).bytes());
  }

  /// A stack is never padded, so it copies as one tall matrix.
  Matrix whole_stack(const Matrix& matrix) const {
    return {matrix.dtype, given_.stack * matrix.rows, matrix.columns};
  }

  const void* staged(const Launch& launch, std::size_t input, const Matrix& given,
                     const Matrix& computed, const std::optional<Part>& part) const {
    if (!part) return launch.inputs[input];
    copy_matrix(launch, whole_stack(given), launch.inputs[input], whole_stack(computed),
                part->in(launch));
    return part->in(launch);
  }

  Matmul given_;
  Matmul computed_;
  kernels::Linear extras_;
  Gemm gemm_;
  Part workspace_;
  std::optional<Part> a_;
  std::optional<Part> b_;
  std::optional<Part> y_;
  std::optional<Part> bias_;
};

/// [rows..., columns]
Matrix as_matrix(const TensorType& type) {
  return {type.dtype, type.shape.elements() / type.shape[-1], type.shape[-1]};
}

/// [stack..., rows, columns]
Matrix one_of_stack(const TensorType& type) {
  return {type.dtype, type.shape[-2], type.shape[-1]};
}

}  // namespace

Gemm::Gemm(const Matmul& matmul, Terms terms, Libraries& libraries)
    : handle_(libraries.cublas()),
      terms_(terms),
      result_(matmul.y),
      a_(describe(matmul.a, matmul.stack)),
      b_(describe(matmul.b, matmul.stack)),
      y_(describe(matmul.y, matmul.stack)),
      residual_(describe(matmul.y, matmul.stack)) {
  const bool tf32 = matmul.a.dtype == DType::f32 && libraries.precision() != Precision::fp32;
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(
            &operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describe a matmul");
  operation_.reset(operation);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, operation_of(matmul.transpose_b));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, operation_of(matmul.transpose_a));
  if (terms.bias) {
    set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic takes the bias's alignment from its address, which it does not follow.
    set<std::uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 64);
  }
  choose_algorithm(matmul);
}

Gemm::MatrixLayout Gemm::describe(const Matrix& matrix, std::int64_t stack) {
  const ColumnMajor seen = column_major(matrix);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, seen.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                   static_cast<std::uint64_t>(seen.rows),
                                   static_cast<std::uint64_t>(seen.columns), seen.leading),
        "describe a matrix");
  MatrixLayout owned(layout);
  if (stack > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(stack));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, seen.stack_stride);
  }
  return owned;
}

void Gemm::choose_algorithm(const Matmul& matmul) {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference), "take a preference");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned(preference);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_workspace_bytes);
  // A long sum may be split, but its parts stay f32, and a second step adds them in order.
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(matmul.b));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(matmul.a));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(matmul.y));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(matmul.y));

  std::array<cublasLtMatmulHeuristicResult_t, 8> ranked{};
  int found = 0;
  const bool apart = terms_.residual && !terms_.in_place;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_, operation_.get(), b_.get(), a_.get(), (apart ? residual_ : y_).get(), y_.get(),
      preference, apart ? static_cast<int>(ranked.size()) : 1, ranked.data(), &found);
  const std::string action = fmt::format(
      "find an algorithm for {} matmuls of [{}, {}] by [{}, {}] in {}", matmul.stack, matmul.y.rows,
      matmul.depth(), matmul.depth(), matmul.y.columns, to_string(matmul.a.dtype));
  check(status, action);
  const auto candidates = std::span(ranked).first(found);
  const auto works = [](const auto& result) { return result.state == CUBLAS_STATUS_SUCCESS; };
  // The heuristic sees no addresses, and some algorithms need C to be D.
  auto best = std::ranges::find_if(candidates, [&](const auto& result) {
    return apart && works(result) && works_out_of_place(result.algo);
  });
  out_of_place_ = best != candidates.end();
  if (!out_of_place_) best = std::ranges::find_if(candidates, works);
  if (best == candidates.end()) check(CUBLAS_STATUS_NOT_SUPPORTED, action);
  choice_ = *best;
}

void Gemm::run(const Launch& launch, const Addresses& at, void* workspace) {
  if (terms_.bias) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
  const float alpha = 1;
  const float beta = terms_.residual ? 1 : 0;
  const void* c = out_of_place_ ? at.residual : at.y;
  if (terms_.residual && c != at.residual) copy_matrix(launch, result_, at.residual, result_, at.y);
  check(cublasLtMatmul(handle_, operation_.get(), &alpha, at.b, b_.get(), at.a, a_.get(), &beta, c,
                       (c == at.y ? y_ : residual_).get(), at.y, y_.get(), &choice_.algo, workspace,
                       workspace_bytes(), stream_of(launch)),
        "launch a matmul");
}

std::unique_ptr<Kernel> prepare(const kernels::Linear& spec, const Operands& operands,
                                Libraries& libraries) {
  const Matmul matmul{.a = as_matrix(operands.inputs[0]),
                      .b = as_matrix(operands.inputs[1]),
                      .y = as_matrix(operands.outputs[0]),
                      .transpose_b = !spec.inputs_first};
  kernels::Linear extras = spec;
  extras.residual |= spec.accumulates;
  return std::make_unique<GemmKernel>(matmul, extras, libraries);
}

std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts& spec, const Operands& operands,
                                Libraries& libraries) {
  const Matmul matmul{.a = as_matrix(operands.inputs[0]),
                      .b = as_matrix(operands.inputs[1]),
                      .y = as_matrix(operands.outputs[0]),
                      .transpose_a = true};
  // A head's chunks add to one gradient, which nothing else reads meanwhile.
  const bool in_place = true;
  return std::make_unique<GemmKernel>(matmul, kernels::Linear{.residual = spec.accumulates},
                                      libraries, in_place);
}

std::unique_ptr<Kernel> prepare(const kernels::MatMul& spec, const Operands& operands,
                                Libraries& libraries) {
  const Matrix y = one_of_stack(operands.outputs[0]);
  const Matmul matmul{.a = one_of_stack(operands.inputs[0]),
                      .b = one_of_stack(operands.inputs[1]),
                      .y = y,
                      .transpose_a = spec.transpose_a,
                      .transpose_b = spec.transpose_b,
                      .stack = operands.outputs[0].shape.elements() / y.stack_stride};
  return std::make_unique<GemmKernel>(matmul, kernels::Linear{}, libraries);
}

}  // namespace lockstep::cuda
