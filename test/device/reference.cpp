#include "device/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/core/random.hpp>

namespace lockstep::test::reference {
namespace {

using Index = std::int64_t;

std::vector<double> doubles(const Tensor& tensor) {
  const auto values = tensor.values<float>();
  return {values.begin(), values.end()};
}

Expected zeros(Index count) {
  return Expected(count);
}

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

/// The state as it is, with no room for rounding: what an update leaves outside its segments.
std::vector<Expected> untouched(const std::vector<Tensor>& state) {
  std::vector<Expected> arrays;
  for (const Tensor& tensor : state) {
    for (Sum& element : arrays.emplace_back(expect(tensor))) element.magnitude = 0;
  }
  return arrays;
}

/// a * x + b * y
Sum combine(double a, Sum x, double b, Sum y) {
  return {a * x.value + b * y.value, std::abs(a) * x.magnitude + std::abs(b) * y.magnitude};
}

/// The Euclidean norm of some elements.
double norm(const Expected& array, Range elements) {
  double squares = 0;
  for (Index at = elements.begin; at < elements.end; ++at)
    squares += array[at].value * array[at].value;
  return std::sqrt(squares);
}

}  // namespace

Expected relu(Expected x) {
  for (Sum& element : x) {
    if (element.value < 0) element.value = 0;
  }
  return x;
}

Expected relu_backward(const Tensor& dy, const Tensor& y) {
  Expected dx = expect(dy);
  const auto outputs = doubles(y);
  for (Index index = 0; index < std::ssize(dx); ++index)
    dx[index].value *= std::isnan(outputs[index]) ? outputs[index] : outputs[index] > 0 ? 1 : 0;
  return dx;
}

Expected add(Expected sums, const Tensor& term) {
  const Expected terms = expect(term);
  for (Index index = 0; index < std::ssize(sums); ++index)
    sums[index] += terms[index % std::ssize(terms)].value;
  return sums;
}

Expected dropout(const kernels::Dropout& spec, const Tensor& x, const Tensor& ids,
                 const StepSettings& step) {
  Expected y = expect(x);
  const Index size = std::ssize(y) / x.shape()[0];
  Index index = 0;
  for (const Index id : ids.values<Index>()) {
    const Random random(step.seed, spec.purpose, step.epoch, id);
    for (Index element = 0; element < size; ++element, ++index) {
      const bool kept = random.uniform(element) >= spec.probability;
      y[index] = term(y[index].value * (kept ? 1 / (1.0 - spec.probability) : 0));
    }
  }
  return y;
}

Expected product(const Tensor& x, const Tensor& w, bool inputs_first) {
  const auto xs = doubles(x);
  const auto ws = doubles(w);
  const Index in = x.shape()[-1];
  const Index out = std::ssize(ws) / in;
  const Index rows = std::ssize(xs) / in;
  Expected y = zeros(rows * out);
  for (Index row = 0; row < rows; ++row) {
    for (Index o = 0; o < out; ++o) {
      Sum sum;
      for (Index i = 0; i < in; ++i)
        sum += xs[row * in + i] * ws[inputs_first ? i * out + o : o * in + i];
      y[row * out + o] = sum;
    }
  }
  return y;
}

Expected sum_outer_products(const Tensor& a, const Tensor& b) {
  const auto as = doubles(a);
  const auto bs = doubles(b);
  const Index m = a.shape()[-1];
  const Index n = b.shape()[-1];
  Expected y = zeros(m * n);
  for (Index row = 0; row < std::ssize(as) / m; ++row) {
    for (Index i = 0; i < m; ++i) {
      for (Index j = 0; j < n; ++j) y[i * n + j] += as[row * m + i] * bs[row * n + j];
    }
  }
  return y;
}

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

  Convolution result{.dx = zeros(std::ssize(xs)), .dw = zeros(std::ssize(ws)), .dbias = zeros(out)};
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
  Pooling result{.dx = zeros(std::ssize(xs))};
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
  Pooling result{zeros(std::ssize(dys)), zeros(std::ssize(xs))};
  for (Index at = 0; at < std::ssize(dys); ++at) {
    for_taps(window, x.shape(), dy.shape(), at % y_pixels, [&](Index pixel, Index) {
      result.y[at] += xs[at / y_pixels * x_pixels + pixel] / taps;
      result.dx[at / y_pixels * x_pixels + pixel] += dys[at] / taps;
    });
  }
  return result;
}

CrossEntropy cross_entropy(double smoothing, const Tensor& logits, const Tensor& labels,
                           double seed) {
  const auto all = doubles(logits);
  const Index classes = logits.shape()[-1];
  CrossEntropy result{.tally = zeros(2)};
  auto x = all.begin();
  for (const std::int32_t label : labels.values<std::int32_t>()) {
    const double top = *std::max_element(x, x + classes);
    const double log_sum = std::log(std::accumulate(
        x, x + classes, 0.0, [&](double sum, double one) { return sum + std::exp(one - top); }));
    // The sum's relative error is the logarithm's absolute one: hence each 1 in a magnitude.
    const double magnitude = std::abs(top) + log_sum + 1;
    result.log_sum_exp.push_back({top + log_sum, magnitude});
    if (label >= 0) {
      result.tally[0].magnitude += 1;
      result.tally[1].value += 1;
    }
    for (Index index = 0; index < classes; ++index, ++x) {
      Sum& gradient = result.dlogits.emplace_back();
      if (label < 0) continue;
      const double log_p = *x - top - log_sum;
      const double p = std::exp(log_p);
      const double target =
          (index == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes);
      if (target > 0) result.tally[0] += -target * log_p;
      // p inherits the rounding of log_sum_exp and of the exponent. The tiniest may become 0.
      const double error_of_p = (p > 0 ? p * (magnitude - log_p) : 0) + 1e-30;
      gradient = {seed * (p - target), std::abs(seed) * (error_of_p + target)};
    }
  }
  return result;
}

Expected top_k(Index k, const Tensor& logits, const Tensor& labels) {
  const auto all = doubles(logits);
  const Index classes = logits.shape()[-1];
  Expected tally = zeros(2);
  auto x = all.begin();
  for (const std::int32_t label : labels.values<std::int32_t>()) {
    if (label >= 0) {
      const double own = x[label];
      const auto ahead = std::count_if(x, x + classes, [&](double one) { return one > own; }) +
                         std::count(x, x + label, own);
      tally[0] += ahead < k && !std::isnan(own) ? 1 : 0;
      tally[1] += 1;
    }
    x += classes;
  }
  return tally;
}

Expected sum_squares(const std::vector<kernels::Segment>& segments, const Tensor& values) {
  const auto all = doubles(values);
  Expected sums;
  for (const auto& [elements, decays] : segments) {
    Sum& sum = sums.emplace_back();
    for (Index at = elements.begin; at < elements.end; ++at) sum += all[at] * all[at];
  }
  return sums;
}

std::vector<Expected> update(const kernels::SgdUpdate& spec, const Tensor& gradient, double lr,
                             const UpdateDecision& decision, const std::vector<Tensor>& state) {
  const auto summed = doubles(gradient);
  std::vector<Expected> next = untouched(state);
  for (const auto& [elements, decays] : spec.segments) {
    for (Index at = elements.begin; at < elements.end; ++at) {
      const Sum weight = term(next[0][at].value);
      Sum step = combine(decision.gradient_scale, term(summed[at]),
                         decays ? spec.settings.weight_decay : 0, weight);
      if (spec.settings.momentum != 0)
        step = next[1][at] = combine(spec.settings.momentum, term(next[1][at].value), 1, step);
      next[0][at] = combine(1, weight, -lr, step);
    }
  }
  return next;
}

std::vector<Expected> update(const kernels::AdamWUpdate& spec, const Tensor& gradient, double lr,
                             const UpdateDecision& decision, const std::vector<Tensor>& state) {
  const optim::AdamW& adam = spec.settings;
  const auto summed = doubles(gradient);
  const double correction1 = 1 - std::pow(adam.beta1, decision.commits);
  const double correction2 = 1 - std::pow(adam.beta2, decision.commits);
  std::vector<Expected> next = untouched(state);
  for (const auto& [elements, decays] : spec.segments) {
    for (Index at = elements.begin; at < elements.end; ++at) {
      Sum& weight = next[0][at];
      Sum& mean = next[1][at];
      Sum& square = next[2][at];
      const double g = decision.gradient_scale * summed[at];
      mean = combine(adam.beta1, term(mean.value), 1 - adam.beta1, term(g));
      square = combine(adam.beta2, term(square.value), 1 - adam.beta2, term(g * g));
      const double denominator = std::sqrt(square.value / correction2) + adam.epsilon;
      weight = combine(1 - (decays ? lr * adam.weight_decay : 0), term(weight.value),
                       -lr / correction1 / denominator, mean);
    }
  }
  return next;
}

std::vector<Expected> lars(const kernels::LarsUpdate& spec, const Tensor& gradient, double lr,
                           const UpdateDecision& decision, const std::vector<Tensor>& state) {
  Expected g = expect(gradient);
  for (Sum& element : g) element = term(decision.gradient_scale * element.value);
  std::vector<Expected> next = untouched(state);
  Expected& w = next[0];
  Expected& v = next[1];
  for (const auto& [layer, decays] : spec.segments) {
    const double beta = decays ? spec.settings.weight_decay : 0;
    const double w_norm = norm(w, layer);
    const double g_norm = norm(g, layer);
    const double local_lr = decays && w_norm > 0 && g_norm > 0
                                ? spec.settings.trust * w_norm / (g_norm + beta * w_norm)
                                : 1;
    for (Index at = layer.begin; at < layer.end; ++at) {
      v[at] = combine(spec.settings.momentum, term(v[at].value), lr * local_lr,
                      combine(1, g[at], beta, term(w[at].value)));
      w[at] = combine(1, term(w[at].value), -1, v[at]);
    }
  }
  return next;
}

std::vector<Expected> lamb(const kernels::LambDirection& spec, const Tensor& gradient, double lr,
                           const UpdateDecision& decision, const std::vector<Tensor>& state) {
  const optim::Lamb& settings = spec.settings;
  const auto summed = doubles(gradient);
  const double correction1 = 1 - std::pow(settings.beta1, decision.commits);
  const double correction2 = 1 - std::pow(settings.beta2, decision.commits);
  std::vector<Expected> next = untouched(state);
  Expected& x = next[0];
  Expected& m = next[1];
  Expected& v = next[2];
  Expected u = zeros(std::ssize(x));
  for (const auto& [layer, decays] : spec.segments) {
    for (Index at = layer.begin; at < layer.end; ++at) {
      const double g = decision.gradient_scale * summed[at];
      m[at] = combine(settings.beta1, term(m[at].value), 1 - settings.beta1, term(g));
      v[at] = combine(settings.beta2, term(v[at].value), 1 - settings.beta2, term(g * g));
      u[at] = combine(1 / correction1 / (std::sqrt(v[at].value / correction2) + settings.epsilon),
                      m[at], decays ? settings.weight_decay : 0, term(x[at].value));
    }
    const double x_norm = norm(x, layer);
    const double u_norm = norm(u, layer);
    const double ratio = decays && x_norm > 0 && u_norm > 0 ? x_norm / u_norm : 1;
    for (Index at = layer.begin; at < layer.end; ++at)
      x[at] = combine(1, term(x[at].value), -lr * ratio, u[at]);
  }
  return next;
}

}  // namespace lockstep::test::reference
