#include "cuda/libraries/libraries.hpp"

#include <array>

#include "core/fail.hpp"

namespace lockstep::cuda {

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt could not {}: {}.\nSet CUBLASLT_LOG_LEVEL=1 to see its reasons.", action,
       cublasLtGetStatusString(status));
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  fail("cuDNN could not {}: {}. {}\nSet CUDNN_LOGLEVEL_DBG=2 to see its reasons.", action,
       cudnnGetErrorString(status), detail.data());
}

Libraries::Libraries(Precision precision) : precision_(precision) {
  cublasLtHandle_t for_gemms = nullptr;
  check(cublasLtCreate(&for_gemms), "start");
  cublas_.reset(for_gemms);
  cudnnHandle_t for_convolutions = nullptr;
  check(cudnnCreate(&for_convolutions), "start");
  cudnn_.reset(for_convolutions);
}

std::string Libraries::versions() {
  const auto dotted = [](std::size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  return fmt::format("cuBLASLt {} and cuDNN {}", dotted(cublasLtGetVersion()),
                     dotted(cudnnGetVersion()));
}

}  // namespace lockstep::cuda
