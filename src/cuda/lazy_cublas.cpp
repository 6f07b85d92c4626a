// Loading cuBLASLt takes 200 MB of a process's memory, too much for a look at its GPUs. So
// programs link these stand-ins, and the first call loads it. cuDNN does the same by itself.
#include <cublasLt.h>
#include <dlfcn.h>

#include "core/fail.hpp"

namespace {

void* find(const char* function) {
  // It stays loaded, since it has handlers that run at exit.
  void* library = dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY);
  void* address = library == nullptr ? nullptr : dlsym(library, function);
  if (address != nullptr) return address;
  lockstep::reject(
      "cannot load cuBLASLt: {}.\nAdd its folder to LD_LIBRARY_PATH, or use "
      "`StrategyOptions::device = DeviceKind::cpu`.",
      dlerror());
}

}  // namespace

#define LOCKSTEP_FORWARD(function, ...)                                            \
  static const auto real = reinterpret_cast<decltype(&function)>(find(#function)); \
  return real(__VA_ARGS__)

size_t cublasLtGetVersion() {
  LOCKSTEP_FORWARD(cublasLtGetVersion, );
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  LOCKSTEP_FORWARD(cublasLtCreate, handle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  LOCKSTEP_FORWARD(cublasLtDestroy, handle);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  LOCKSTEP_FORWARD(cublasLtGetStatusString, status);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  LOCKSTEP_FORWARD(cublasLtMatrixLayoutCreate, layout, type, rows, columns, stride);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  LOCKSTEP_FORWARD(cublasLtMatrixLayoutSetAttribute, layout, attribute, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  LOCKSTEP_FORWARD(cublasLtMatrixLayoutDestroy, layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  LOCKSTEP_FORWARD(cublasLtMatmulDescCreate, matmul, compute, scale);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  LOCKSTEP_FORWARD(cublasLtMatmulDescSetAttribute, matmul, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) {
  LOCKSTEP_FORWARD(cublasLtMatmulDescDestroy, matmul);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  LOCKSTEP_FORWARD(cublasLtMatmulPreferenceCreate, preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  LOCKSTEP_FORWARD(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  LOCKSTEP_FORWARD(cublasLtMatmulPreferenceDestroy, preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  LOCKSTEP_FORWARD(cublasLtMatmulAlgoGetHeuristic, handle, matmul, a, b, c, d, preference, wanted,
                   results, found);
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t* algorithm,
                                                 cublasLtMatmulAlgoCapAttributes_t attribute,
                                                 void* value, size_t bytes, size_t* written) {
  LOCKSTEP_FORWARD(cublasLtMatmulAlgoCapGetAttribute, algorithm, attribute, value, bytes, written);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  LOCKSTEP_FORWARD(cublasLtMatmul, handle, matmul, alpha, a, a_layout, b, b_layout, beta, c,
                   c_layout, d, d_layout, algorithm, workspace, workspace_bytes, stream);
}
