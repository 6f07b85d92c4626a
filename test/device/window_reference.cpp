#include "device/window_reference.hpp"

#include <cmath>
#include <vector>

#include <fmt/core.h>

namespace lockstep::test::reference {
namespace {

Index pixels_in(const Shape& image) {
  return image.slice(2, image.rank()).elements();
}

/// A tap of a window, and the pixel of x under it.
struct Tap {
  Index pixel = 0;
  Index tap = 0;
};

/// For each pixel of y, the taps that do not lie on padding, in reading order.
std::vector<std::vector<Tap>> taps_by_pixel(const kernels::ConvWindow& window, const Shape& x,
                                            const Shape& y) {
  std::vector<std::vector<Tap>> all{{Tap{}}};
  for (int axis = 2; const auto& [size, stride, padding, dilation] : window.axes) {
    const Index length = x[axis];
    const Index outputs = y[axis++];
    std::vector<std::vector<Tap>> longer(all.size() * outputs);
    for (Index pixel = 0; pixel < std::ssize(longer); ++pixel) {
      for (const Tap& outer : all[pixel / outputs]) {
        for (Index tap = 0; tap < size; ++tap) {
          const Index at = pixel % outputs * stride - padding + tap * dilation;
          if (at < 0 || at >= length) continue;
          longer[pixel].push_back({outer.pixel * length + at, outer.tap * size + tap});
        }
      }
    }
    all.swap(longer);
  }
  return all;
}

}  // namespace

Shape slide(const kernels::ConvWindow& window, const Shape& x, Index channels) {
  Shape y{x[0], channels};
  for (const auto& [size, stride, padding, dilation] : window.axes) {
    y = y.append((x[y.rank()] + 2 * padding - (size - 1) * dilation - 1) / stride + 1);
  }
  return y;
}

Shape filters(const kernels::ConvWindow& window, Index out, Index in_each_group) {
  Shape shape{out, in_each_group};
  for (const kernels::ConvAxis& axis : window.axes) shape = shape.append(axis.size);
  return shape;
}

std::string describe(const kernels::ConvWindow& window) {
  std::string text = "window";
  for (const auto& [size, stride, padding, dilation] : window.axes) {
    text += fmt::format(" {{{}, {}, {}, {}}}", size, stride, padding, dilation);
  }
  return text;
}

Convolution convolve(const kernels::ConvWindow& window, const Tensor& x, const Tensor& w,
                     const Tensor& bias, const Tensor& dy) {
  const auto xs = doubles(x);
  const auto ws = doubles(w);
  const auto dys = doubles(dy);
  const auto biases = doubles(bias);
  const Index in = x.shape()[1];
  const Index out = w.shape()[0];
  const Index group_in = w.shape()[1];
  const Index group_out = out / (in / group_in);
  const Index x_pixels = pixels_in(x.shape());
  const Index y_pixels = pixels_in(dy.shape());
  const Index taps = pixels_in(w.shape());
  const auto under = taps_by_pixel(window, x.shape(), dy.shape());

  Convolution result{
      .dx = Expected(std::ssize(xs)), .dw = Expected(std::ssize(ws)), .dbias = Expected(out)};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    const Index example = at / y_pixels / out;
    const Index o = at / y_pixels % out;
    const Index first_plane = example * in + o / group_out * group_in;
    Sum y;
    // Each term of y is also one of dx and one of dw.
    for (const auto& [pixel, tap] : under[at % y_pixels]) {
      for (Index i = 0; i < group_in; ++i) {
        const Index in_x = (first_plane + i) * x_pixels + pixel;
        const Index in_w = (o * group_in + i) * taps + tap;
        y += xs[in_x] * ws[in_w];
        result.dx[in_x] += dys[at] * ws[in_w];
        result.dw[in_w] += dys[at] * xs[in_x];
      }
    }
    result.y.push_back(y);
    result.y_with_bias.push_back(y += biases[o]);
    result.dbias[o] += dys[at];
  }
  return result;
}

Pooling max_pool(const kernels::MaxPool& spec, const Tensor& x, const Tensor& dy) {
  const auto xs = doubles(x);
  const auto dys = doubles(dy);
  const Index x_pixels = pixels_in(x.shape());
  const Index y_pixels = pixels_in(dy.shape());
  const auto under = taps_by_pixel(spec.window, x.shape(), dy.shape());
  Pooling result{.dx = Expected(std::ssize(xs))};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    Index winner = -1;
    for (const auto& [pixel, tap] : under[at % y_pixels]) {
      const Index rival = at / y_pixels * x_pixels + pixel;
      if (winner < 0 || xs[rival] > xs[winner] || std::isnan(xs[rival])) winner = rival;
    }
    const bool nothing_wins = spec.relu && xs[winner] <= 0;
    result.y.push_back(term(nothing_wins ? 0 : xs[winner]));
    if (!nothing_wins) result.dx[winner] += dys[at];
  }
  return result;
}

Pooling average_pool(kernels::Window window, const Tensor& x, const Tensor& dy) {
  const auto xs = doubles(x);
  const auto dys = doubles(dy);
  const Index x_pixels = pixels_in(x.shape());
  const Index y_pixels = pixels_in(dy.shape());
  const auto taps = static_cast<double>(window.size * window.size);
  const auto under = taps_by_pixel(window, x.shape(), dy.shape());
  Pooling result{Expected(std::ssize(dys)), Expected(std::ssize(xs))};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    for (const auto& [pixel, tap] : under[at % y_pixels]) {
      result.y[at] += xs[at / y_pixels * x_pixels + pixel] / taps;
      result.dx[at / y_pixels * x_pixels + pixel] += dys[at] / taps;
    }
  }
  return result;
}

}  // namespace lockstep::test::reference
