// Preloaded into train_app, this makes the first call of the real CUDA module hang.
#include <cuda_runtime_api.h>
#include <unistd.h>

cudaError_t cudaDriverGetVersion(int* /*version*/) {
  for (;;) pause();
}
