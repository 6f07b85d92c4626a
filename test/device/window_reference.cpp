#include "device/window_reference.hpp"

#include <cmath>

namespace lockstep::test::reference {
namespace {

/// Calls `visit(pixel of x, tap of the window)` for all but the padding under pixel `pixel` of y.
template <class Visit>
void for_taps(kernels::Window window, const Shape& x, const Shape& y, Index pixel, Visit visit) {
  const Index height = x[2];
  const Index width = x[3];
  const Index top = pixel / y[3] * window.stride - window.padding;
  const Index left = pixel % y[3] * window.stride - window.padding;
  for (Index row = top; row < top + window.size; ++row) {
    for (Index column = left; column < left + window.size; ++column) {
      if (row >= 0 && row < height && column >= 0 && column < width)
        visit(row * width + column, (row - top) * window.size + column - left);
    }
  }
}

}  // namespace

Shape slide(kernels::Window window, const Shape& x, Index channels) {
  const auto steps = [&](Index extent) {
    return (extent + 2 * window.padding - window.size) / window.stride + 1;
  };
  return {x[0], channels, steps(x[2]), steps(x[3])};
}

Convolution convolve(kernels::Window window, const Tensor& x, const Tensor& w, const Tensor& bias,
                     const Tensor& dy) {
  const auto xs = doubles(x);
  const auto ws = doubles(w);
  const auto dys = doubles(dy);
  const auto biases = doubles(bias);
  const Index in = x.shape()[1];
  const Index out = w.shape()[0];
  const Index group_in = w.shape()[1];
  const Index group_out = out / (in / group_in);
  const Index x_pixels = x.shape()[2] * x.shape()[3];
  const Index y_pixels = dy.shape()[2] * dy.shape()[3];
  const Index taps = window.size * window.size;

  Convolution result{
      .dx = Expected(std::ssize(xs)), .dw = Expected(std::ssize(ws)), .dbias = Expected(out)};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    const Index example = at / y_pixels / out;
    const Index o = at / y_pixels % out;
    const Index first_plane = example * in + o / group_out * group_in;
    Sum y;
    // Each term of y is also one of dx and one of dw.
    for_taps(window, x.shape(), dy.shape(), at % y_pixels, [&](Index pixel, Index tap) {
      for (Index i = 0; i < group_in; ++i) {
        const Index in_x = (first_plane + i) * x_pixels + pixel;
        const Index in_w = (o * group_in + i) * taps + tap;
        y += xs[in_x] * ws[in_w];
        result.dx[in_x] += dys[at] * ws[in_w];
        result.dw[in_w] += dys[at] * xs[in_x];
      }
    });
    result.y.push_back(y);
    result.y_with_bias.push_back(y += biases[o]);
    result.dbias[o] += dys[at];
  }
  return result;
}

Pooling max_pool(const kernels::MaxPool& spec, const Tensor& x, const Tensor& dy) {
  const auto xs = doubles(x);
  const auto dys = doubles(dy);
  const Index x_pixels = x.shape()[2] * x.shape()[3];
  const Index y_pixels = dy.shape()[2] * dy.shape()[3];
  Pooling result{.dx = Expected(std::ssize(xs))};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    Index winner = -1;
    for_taps(spec.window, x.shape(), dy.shape(), at % y_pixels, [&](Index pixel, Index) {
      const Index rival = at / y_pixels * x_pixels + pixel;
      if (winner < 0 || xs[rival] > xs[winner] || std::isnan(xs[rival])) winner = rival;
    });
    const bool nothing_wins = spec.relu && xs[winner] <= 0;
    result.y.push_back(term(nothing_wins ? 0 : xs[winner]));
    if (!nothing_wins) result.dx[winner] += dys[at];
  }
  return result;
}

Pooling average_pool(kernels::Window window, const Tensor& x, const Tensor& dy) {
  const auto xs = doubles(x);
  const auto dys = doubles(dy);
  const Index x_pixels = x.shape()[2] * x.shape()[3];
  const Index y_pixels = dy.shape()[2] * dy.shape()[3];
  const auto taps = static_cast<double>(window.size * window.size);
  Pooling result{Expected(std::ssize(dys)), Expected(std::ssize(xs))};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    for_taps(window, x.shape(), dy.shape(), at % y_pixels, [&](Index pixel, Index) {
      result.y[at] += xs[at / y_pixels * x_pixels + pixel] / taps;
      result.dx[at / y_pixels * x_pixels + pixel] += dys[at] / taps;
    });
  }
  return result;
}

}  // namespace lockstep::test::reference
