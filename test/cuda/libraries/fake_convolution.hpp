// The arithmetic of the fake cuDNN.
#pragma once

#include <cstdint>
#include <vector>

namespace lockstep::emulator {

/// Its axes are N, C, (D,) H, W, or K, C, (T,) R, S for filters, wherever the strides put them.
struct StridedTensor {
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  bool is_bf16 = false;
  void* data = nullptr;
};

/// y[n, k, p, q] = sum of w[k, c, r, s] x[n, c of k's group, p stride + r dilation - padding, ...]
struct FakeConvolution {
  enum class Pass : std::uint8_t { forward, backward_data, backward_filter };

  /// result = alpha * computed + beta * result
  void run() const;

  Pass pass = Pass::forward;
  StridedTensor x, w, y;
  /// For each spatial axis.
  std::vector<std::int64_t> paddings, strides, dilations;
  /// A true convolution, not a cross-correlation.
  bool flips = false;
  bool tf32 = false;
  float alpha = 1;
  float beta = 0;
};

}  // namespace lockstep::emulator
