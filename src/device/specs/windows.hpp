// Convolution, which is a primitive, and the fused kernels for pooling.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::kernels {

/// A square window that slides over an image padded on all sides.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
};

/// A convolution's window along one spatial axis, both ends of which are padded with zeros.
struct ConvAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;

  bool operator==(const ConvAxis&) const = default;
};

/// A convolution's window along 1 to 3 spatial axes. Its images have as many.
struct ConvWindow {
  // NOLINTNEXTLINE(*-explicit-*): a square window converts.
  ConvWindow(const Window& both = {}) : axes(2, ConvAxis{both.size, both.stride, both.padding}) {}
  explicit ConvWindow(std::vector<ConvAxis> each) : axes(std::move(each)) {}

  /// This window as a Window, if it is square and has no dilation.
  std::optional<Window> square() const {
    if (axes.size() != 2 || axes[0] != axes[1] || axes[0].dilation != 1) return std::nullopt;
    return Window{axes[0].size, axes[0].stride, axes[0].padding};
  }

  std::vector<ConvAxis> axes;
};

/// x image, w [out, in / groups, sizes...], bias? [out] -> y image
/// A device that offers PackWeights takes its result as w, which may be bf16 and in Layout::image.
/// It also takes an x that is plain, or f32 where y is bf16, and converts that itself.
struct Conv {
  ConvWindow window;
  std::int64_t groups = 1;
  bool bias = false;
  bool relu = false;
};

/// dy image, w, addend? image -> dx=addend image. w is as for Conv.
struct ConvBackwardData {
  ConvWindow window;
  std::int64_t groups = 1;
  bool accumulates = false;
};

/// x image, dy image -> dw, dbias? [out]. x is as for Conv, and dw is f32 and plain.
struct ConvBackwardWeights {
  ConvWindow window;
  std::int64_t groups = 1;
  bool bias = false;
};

/// x image -> y image, winners (u8, with y's shape and layout, in a code of the device's own).
/// The first of equal maxima wins. Padding never does.
struct MaxPool {
  /// The winners of a larger window have no code.
  static constexpr std::int64_t largest_size = 15;

  Window window;
  /// Pools relu(x). Where that is 0, nothing wins, so the backward pass needs no mask.
  bool relu = false;
};

/// dy image, winners -> dx image
struct MaxPoolBackward {
  Window window;
};

/// x image -> y image. Padding counts as zeros, as by default in PyTorch.
struct AveragePool {
  Window window;
};

/// dy image -> dx image
struct AveragePoolBackward {
  Window window;
};

}  // namespace lockstep::kernels
