#include "device/update_reference.hpp"

#include <cmath>

namespace lockstep::test::reference {
namespace {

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
      if (const double momentum = spec.settings.momentum; momentum != 0) {
        next[1][at] = combine(momentum, term(next[1][at].value), 1, step);
        step = spec.settings.nesterov ? combine(1, step, momentum, next[1][at]) : next[1][at];
      }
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
      const double decay = decays ? adam.weight_decay : 0;
      const Sum g = combine(decision.gradient_scale, term(summed[at]), spec.l2_penalty ? decay : 0,
                            term(weight.value));
      mean = combine(adam.beta1, term(mean.value), 1 - adam.beta1, g);
      square = combine(adam.beta2, term(square.value), 1 - adam.beta2,
                       {g.value * g.value, g.magnitude * g.magnitude});
      const double denominator = std::sqrt(square.value / correction2) + adam.epsilon;
      weight = combine(1 - (spec.l2_penalty ? 0 : lr * decay), term(weight.value),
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
  Expected u = Expected(std::ssize(x));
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
