#include "device/reference.hpp"

#include <cmath>

#include <lockstep/core/random.hpp>

namespace lockstep::test::reference {

std::vector<double> doubles(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::f64);
  const auto values = wide.values<double>();
  return {values.begin(), values.end()};
}

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

Expected relu(Expected x) {
  for (Sum& element : x) {
    if (element.value < 0) element.value = 0;
  }
  return x;
}

Expected relu_backward(const Tensor& dy, const Tensor& y) {
  Expected dx = expect(dy);
  const auto outputs = doubles(y);
  for (Index index = 0; index < std::ssize(dx); ++index) {
    if (outputs[index] <= 0) dx[index] = {};
    if (std::isnan(outputs[index])) dx[index].value = outputs[index];
  }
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
  Expected y = Expected(rows * out);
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
  Expected y = Expected(m * n);
  for (Index row = 0; row < std::ssize(as) / m; ++row) {
    for (Index i = 0; i < m; ++i) {
      for (Index j = 0; j < n; ++j) y[i * n + j] += as[row * m + i] * bs[row * n + j];
    }
  }
  return y;
}

}  // namespace lockstep::test::reference
