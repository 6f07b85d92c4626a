// The references that move elements, or apply a function to each.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>

#include "device/reference.hpp"

namespace lockstep::test::reference {
namespace {

using Index = std::int64_t;
using kernels::Activation;

/// An element's place along each axis.
using Place = std::array<Index, Shape::max_rank>;

Place place_of(const Shape& shape, Index element) {
  Place place{};
  for (int axis = shape.rank() - 1; axis >= 0; element /= shape[axis--])
    place[axis] = element % shape[axis];
  return place;
}

/// A tensor whose every element is the one of `x` at the place that `move(Place&)` makes of its
/// own.
template <class Move>
Tensor gather(const Tensor& x, const Shape& shape, Move move) {
  const auto xs = x.values<float>();
  Tensor y(DType::f32, shape);
  Index element = 0;
  for (float& value : y.values<float>()) {
    Place place = place_of(shape, element++);
    move(place);
    Index from = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) from = from * x.shape()[axis] + place[axis];
    value = xs[from];
  }
  return y;
}

/// Added to a magnitude, since a device may take the tiniest results for 0.
constexpr double tiny = 1e-29;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// GELU and SiLU are x times a gate, which rises from 0 to 1.
struct Gate {
  double value;
  double slope;
};

Gate gate_of(Activation function, double x) {
  using namespace std::numbers;
  if (function == Activation::silu) return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
  if (function == Activation::gelu)
    return {std::erfc(-x / sqrt2) / 2, std::exp(-x * x / 2) / std::sqrt(2 * pi)};
  const double z = std::sqrt(2 / pi) * (x + 0.044715 * x * x * x);
  const double dz = std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x);
  // Far below 0, even float64 loses 1 + tanh(z).
  const double rise = z > -5 ? 1 + std::tanh(z) : 2 * sigmoid(2 * z);
  return {rise / 2, dz / std::pow(std::cosh(z), 2) / 2};
}

/// By how much a gate magnifies the rounding of its argument, which is much in the lower tail.
double sensitivity(double x, Gate gate) {
  return gate.value > 0 ? std::max(1.0, std::abs(x) * gate.slope / gate.value) : 1;
}

}  // namespace

Expected multiply(const Tensor& a, const Tensor& b) {
  Expected y;
  const float* other = b.values<float>().data();
  for (const double value : a.values<float>()) y.emplace_back() += value * *other++;
  return y;
}

Expected repeat(const kernels::Repeat& spec, const Tensor& x, Index n) {
  const auto xs = x.values<float>();
  Expected y(xs.size() * n);
  for (Index at = 0; at < std::ssize(y); ++at)
    y[at] += double{spec.scale} * xs[at / (n * spec.inner) * spec.inner + at % spec.inner];
  return y;
}

Expected sum_axis(const kernels::SumAxis& spec, const Tensor& x, Index n) {
  const auto xs = x.values<float>();
  Expected y(xs.size() / n);
  for (Index at = 0; at < std::ssize(xs); ++at)
    y[at / (n * spec.inner) * spec.inner + at % spec.inner] += double{spec.scale} * xs[at];
  return y;
}

Expected transpose(const kernels::Transpose& spec, const Tensor& x) {
  const Shape& shape = x.shape();
  const Shape swapped =
      shape.with(spec.first, shape[spec.second]).with(spec.second, shape[spec.first]);
  return expect(gather(x, swapped, [&](Place& place) {
    std::swap(place[shape.rank() + spec.first], place[shape.rank() + spec.second]);
  }));
}

Tensor slice(const Tensor& x, int axis, Range part) {
  return gather(x, x.shape().with(axis, part.size()),
                [&](Place& place) { place[x.shape().rank() + axis] += part.begin; });
}

Lookup embed(const Tensor& ids, const Tensor& table, const Tensor& dy) {
  const Index width = table.shape()[1];
  const auto entries = table.values<float>();
  const float* gradient = dy.values<float>().data();
  Lookup result{.dtable = Expected(entries.size())};
  for (const Index id : ids.values<std::int32_t>()) {
    for (Index at = id * width; at < (id + 1) * width; ++at) {
      result.y.emplace_back() += entries[at];
      result.dtable[at] += *gradient++;
    }
  }
  return result;
}

Expected activate(Activation function, const Tensor& x) {
  Expected y;
  for (const double value : x.values<float>()) {
    if (kernels::derivative_from_result(function)) {
      const double result = function == Activation::tanh ? std::tanh(value) : sigmoid(value);
      y.push_back({result, std::abs(result) + tiny});
    } else {
      const Gate gate = gate_of(function, value);
      const double result = value * gate.value;
      y.push_back({result, std::abs(result) * sensitivity(value, gate) + tiny});
    }
  }
  return y;
}

Expected activate_backward(Activation function, const Tensor& dy, const Tensor& kept) {
  Expected dx;
  const float* gradient = dy.values<float>().data();
  for (const double value : kept.values<float>()) {
    Sum slope;
    if (kernels::derivative_from_result(function)) {
      slope += function == Activation::tanh ? 1 - value * value : value - value * value;
    } else {
      const Gate gate = gate_of(function, value);
      slope += gate.value;
      slope += value * gate.slope;
      slope.magnitude *= sensitivity(value, gate);
    }
    dx.push_back({*gradient * slope.value, std::abs(*gradient) * slope.magnitude + tiny});
    ++gradient;
  }
  return dx;
}

Scores score(kernels::ElementLoss kind, const Tensor& x, const Tensor& targets, double seed) {
  const auto softplus = [](double z) { return z > 100 ? z : std::log1p(std::exp(z)); };
  Scores result{.tally = Expected(2)};
  Sum& total = result.tally[0];
  const float* target = targets.values<float>().data();
  for (const double value : x.values<float>()) {
    const double t = *target++;
    const double error = value - t;
    Sum& slope = result.dx.emplace_back();
    switch (kind) {
      case kernels::ElementLoss::squared_error:
        total += error * error;
        slope += seed * 2 * error;
        break;
      case kernels::ElementLoss::absolute_error:
        total += std::abs(error);
        slope += error == 0 ? 0 : seed * error / std::abs(error);
        break;
      case kernels::ElementLoss::binary_cross_entropy:
        total += t * softplus(-value) + (1 - t) * softplus(value);
        slope += seed * sigmoid(value);
        slope += -seed * t;
        slope.magnitude += tiny;
        break;
      case kernels::ElementLoss::binary_match:
        total.value += !std::isnan(value) && (value > 0) == (t > 0.5) ? 1 : 0;
        break;
    }
    result.tally[1].value += 1;
  }
  return result;
}

}  // namespace lockstep::test::reference
