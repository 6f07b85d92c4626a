// cuBLASLt on the host, as its manual and header describe it: D = alpha op(A) op(B) + beta C, on
// column-major matrices. It refuses what they rule out, and its algorithm takes every liberty that
// the caller's preferences leave it.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <cublasLt.h>

#include "cuda/libraries/numbers.hpp"
#include "emulator.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is NVIDIA's.
struct cublasLtContext {};

namespace {

using namespace lockstep::emulator;

struct Layout {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  bool is_bf16() const { return type == CUDA_R_16BF; }
  std::int64_t index(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return batch * batch_stride + column * leading + row;
  }
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  std::int32_t op_a = CUBLAS_OP_N;
  std::int32_t op_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  /// Of A, B, C and D.
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

struct Algorithm {
  std::size_t workspace;
  std::array<std::uint32_t, 4> alignments;
  std::size_t bias_alignment;
  bool rounds_partial_sums;
  /// Whether C may differ from D.
  bool out_of_place = false;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class Object>
Object& as(void* handle) {
  return *static_cast<Object*>(handle);
}

template <class Handle, class Object>
cublasStatus_t create(Handle* handle, const Object& object) {
  *handle = static_cast<Handle>(static_cast<void*>(new Object(object)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object>
cublasStatus_t destroy(void* handle) {
  delete &as<Object>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& attribute, const void* value, std::size_t bytes) {
  if (value == nullptr || bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  bool has_bias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  bool has_relu() const { return (operation.epilogue & CUBLASLT_EPILOGUE_RELU) != 0; }
  std::int64_t depth() const { return operation.op_a == CUBLAS_OP_N ? a.columns : a.rows; }

  cublasStatus_t validate() const {
    const bool plain_a = operation.op_a == CUBLAS_OP_N;
    const bool plain_b = operation.op_b == CUBLAS_OP_N;
    if ((plain_a ? a.rows : a.columns) != d.rows || (plain_b ? b.columns : b.rows) != d.columns ||
        (plain_b ? b.rows : b.columns) != depth() || c.rows != d.rows || c.columns != d.columns)
      return CUBLAS_STATUS_INVALID_VALUE;
    for (const Layout& layout : {a, b, c, d}) {
      if (layout.leading < layout.rows || layout.batches != d.batches)
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    // The rows of the manual's table of types that have f32 and bf16.
    const bool all_f32 = a.type == CUDA_R_32F && d.type == CUDA_R_32F;
    const bool from_bf16 = a.is_bf16() && (d.is_bf16() || d.type == CUDA_R_32F);
    const bool computable = operation.compute == CUBLAS_COMPUTE_32F
                                ? all_f32 || from_bf16
                                : all_f32 && operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const bool supported = computable && operation.scale == CUDA_R_32F && a.type == b.type &&
                           c.type == d.type && operation.epilogue <= CUBLASLT_EPILOGUE_RELU_BIAS;
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  /// op(X) of one batch, packed by columns.
  std::vector<float> factor(const Layout& x, std::int32_t op, const void* data,
                            std::int64_t batch) const {
    const bool tf32 = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    std::vector<float> packed(x.rows * x.columns);
    for (std::int64_t column = 0; column < x.columns; ++column) {
      for (std::int64_t row = 0; row < x.rows; ++row) {
        const float value = load(data, x.index(batch, row, column), x.is_bf16());
        packed[op == CUBLAS_OP_N ? column * x.rows + row : row * x.columns + column] =
            tf32 ? to_tf32(value) : value;
      }
    }
    return packed;
  }
};

struct Call {
  Problem problem;
  Algorithm algorithm;
  float alpha, beta;
  const void *a, *b, *c;
  void *d, *workspace;

  void operator()() const {
    if (algorithm.workspace > 0) std::memset(workspace, 0xFF, algorithm.workspace);
    for (std::int64_t batch = 0; batch < problem.d.batches; ++batch) multiply(batch);
  }

  void multiply(std::int64_t batch) const {
    const std::vector<float> left = problem.factor(problem.a, problem.operation.op_a, a, batch);
    const std::vector<float> right = problem.factor(problem.b, problem.operation.op_b, b, batch);
    const std::int64_t rows = problem.d.rows;
    const std::int64_t depth = problem.depth();
    const bool is_bf16 = problem.d.is_bf16();
    std::vector<double> sums;
    for (std::int64_t column = 0; column < problem.d.columns; ++column) {
      sums.assign(rows, 0);
      for (std::int64_t term = 0; term < depth; ++term) {
        add_multiple(sums.data(), right[column * depth + term], &left[term * rows], rows);
        if (!algorithm.rounds_partial_sums) continue;
        for (double& sum : sums)
          sum = static_cast<float>(lockstep::BFloat16(static_cast<float>(sum)));
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        float value = alpha * static_cast<float>(sums[row]);
        if (beta != 0) value += beta * load(c, problem.c.index(batch, row, column), is_bf16);
        if (problem.has_bias()) value += load(problem.operation.bias, row, is_bf16);
        if (problem.has_relu()) value = std::fmax(value, 0.0F);  // The real one loses NaNs too.
        store(d, problem.d.index(batch, row, column), is_bf16, value);
      }
    }
  }
};

Algorithm algorithm_of(const cublasLtMatmulAlgo_t* chosen) {
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof(algorithm));
  return algorithm;
}

Problem problem_of(void* operation, void* a, void* b, void* c, void* d) {
  return {as<Operation>(operation), as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d)};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

const char* cublasLtGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "not supported";
  return status == CUBLAS_STATUS_INVALID_VALUE ? "invalid value" : "execution failed";
}

std::size_t cublasLtGetVersion() {
  return 130100;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create(handle, cublasLtContext{});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy<cublasLtContext>(handle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  return create(layout, Layout{type, static_cast<std::int64_t>(rows),
                               static_cast<std::int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, std::size_t bytes) {
  auto& layout = as<Layout>(handle);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batches, value, bytes);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return assign(layout.batch_stride, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return create(operation, Operation{compute, scale});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  auto& operation = as<Operation>(handle);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(operation.op_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(operation.op_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(operation.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(operation.bias, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t bytes) {
  auto& preference = as<Preference>(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference.workspace, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference.reductions, value, bytes);
  const int matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (matrix >= 0 && matrix < 4) return assign(preference.alignments[matrix], value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  if (requested <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  const Problem problem = problem_of(operation, a, b, c, d);
  if (const cublasStatus_t status = problem.validate()) return status;
  const auto& preference = as<Preference>(wishes);
  const auto bias = reinterpret_cast<std::uintptr_t>(problem.operation.bias);
  Algorithm algorithm{
      .workspace = std::min<std::size_t>(preference.workspace, problem.depth() > 16 ? 1000 : 0),
      .alignments = preference.alignments,
      .bias_alignment = std::size_t{1} << std::countr_zero(bias | 256U),
      .rounds_partial_sums = problem.d.is_bf16() && (preference.reductions &
                                                     ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0};
  // The first algorithm works only in place. Another, with more workspace, follows if C has a
  // descriptor of its own and the sums are long.
  *found = std::min(requested, c == d || problem.depth() <= 16 ? 1 : 2);
  for (int rank = 0; rank < *found; ++rank) {
    algorithm.out_of_place = rank > 0;
    if (rank > 0) algorithm.workspace *= 2;
    results[rank] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results[rank].algo, &algorithm, sizeof(algorithm));
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* chosen,
                                                 cublasLtMatmulAlgoCapAttributes_t name,
                                                 void* value, std::size_t bytes,
                                                 std::size_t* written) {
  if (name != CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (value == nullptr || bytes != sizeof(std::int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  *static_cast<std::int32_t*>(value) = algorithm_of(chosen).out_of_place ? 1 : 0;
  if (written != nullptr) *written = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, std::size_t workspace_bytes, cudaStream_t stream) {
  const Problem problem = problem_of(operation, a_layout, b_layout, c_layout, d_layout);
  if (const cublasStatus_t status = problem.validate()) return status;
  const Algorithm algorithm = algorithm_of(chosen);
  if (workspace_bytes < algorithm.workspace || (workspace_bytes > 0 && !is_aligned(workspace, 256)))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (c == d && c_layout != d_layout) return CUBLAS_STATUS_INVALID_VALUE;
  if (c != d && !algorithm.out_of_place) return CUBLAS_STATUS_NOT_SUPPORTED;

  const std::array<const void*, 4> data{a, b, c, d};
  const std::array layouts{problem.a, problem.b, problem.c, problem.d};
  for (std::size_t matrix = 0; matrix < 4; ++matrix) {
    const Layout& layout = layouts[matrix];
    const std::int64_t strides =
        (layout.leading | layout.batch_stride) * (layout.is_bf16() ? 2 : 4);
    const std::uint32_t needed = algorithm.alignments[matrix];
    if (!is_aligned(data[matrix], needed) || strides % needed != 0)
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const void* bias = problem.operation.bias;
  if (problem.has_bias() && (bias == nullptr || !is_aligned(bias, algorithm.bias_alignment)))
    return CUBLAS_STATUS_INVALID_VALUE;

  const Call call{problem, algorithm, load(alpha, 0, false), load(beta, 0, false), a, b, c,
                  d,       workspace};
  return enqueue(stream, call) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                              : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming)
