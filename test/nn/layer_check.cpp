#include "nn/layer_check.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "device/shared_devices.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// Below this size, errors count as absolute.
constexpr double small = 0.05;

std::string show(const Array& x) {
  const auto end = x.values.begin() + std::min<std::ptrdiff_t>(std::ssize(x.values), 24);
  return fmt::format("{} {:.7g}", to_string(x.shape), fmt::join(x.values.begin(), end, " "));
}

/// The reference's result for the whole batch.
Array expected_result(const LayerCase& layer, const ValueType& type, const Arrays& arguments) {
  if (layer.whole_batch) return layer.reference(arguments);
  const bool is_tally = type.dtype == DType::f64 && !type.per_example;
  if (!type.per_example && !is_tally) return layer.reference(arguments);
  std::vector<Array> results;
  Arrays own = arguments;
  for (std::int64_t example = 0; example < layer.batch; ++example, ++own.example) {
    for (std::size_t index = 0; index < layer.operands.size(); ++index) {
      if (layer.operands[index].shared) continue;
      own.by_name[std::to_string(index)] = arguments[index][example];
    }
    results.push_back(layer.reference(own));
  }
  if (results.empty()) return Array::zeros(type.in_batch(0).shape);
  return is_tally ? sum_over(stacked(results), {0}).reshaped({2}) : stacked(results);
}

/// The central difference of the loss as one argument moves in a direction. The step is so short
/// that it hardly ever crosses a kink.
double slope(const LayerCase& layer, const LayerRun& run, const std::string& name,
             const Array& direction) {
  constexpr double step = 0x1p-25;
  const auto moved = [&](double by) {
    Arrays arguments = run.arguments;
    std::vector<double>& values = arguments.by_name[name].values;
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += by * direction.values[i];
    return expected_result(layer, run.type, arguments).values;
  };
  const std::vector<double> ahead = moved(step);
  const std::vector<double> behind = moved(-step);
  double change = 0;
  for (std::size_t i = 0; i < ahead.size(); ++i) {
    if (ahead[i] != behind[i]) change += (ahead[i] - behind[i]) * run.result_gradient.values.at(i);
  }
  return change / (2 * step);
}

/// A slope in a random direction involves every element of a gradient, for two evaluations of the
/// reference.
struct Probe {
  std::string name;
  Array direction;
  double slope = 0;
};

std::vector<Probe> take_probes(const LayerCase& layer, const LayerRun& run) {
  std::vector<Probe> probes;
  for (const auto& [name, gradient] : run.gradients.by_name) {
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Random random(layer.seed, Purpose::named("direction of " + name), repeat);
      Array direction = gradient;
      for (std::int64_t element = 0; double& value : direction.values) {
        const double drawn = random.uniform(element++) - 0.5;
        value = drawn + std::copysign(0.5, drawn);
      }
      probes.push_back({name, direction, slope(layer, run, name, direction)});
    }
  }
  return probes;
}

void check_gradient(const LayerCase& layer, const LayerRun& run, const Probe& probe) {
  const Array& gradient = run.gradients[probe.name];
  double found = 0;
  double squares = 0;
  for (std::size_t i = 0; i < gradient.values.size(); ++i) {
    found += gradient.values[i] * probe.direction.values[i];
    squares += gradient.values[i] * gradient.values[i];
  }
  const double allowed = 5 * layer.tolerance * (std::sqrt(squares) + small);
  if (std::isfinite(found) && std::abs(found - probe.slope) <= allowed) return;

  Array differences = Array::zeros({std::min<std::int64_t>(gradient.shape.elements(), 24)});
  for (std::size_t i = 0; i < differences.values.size(); ++i) {
    Array unit = Array::zeros(gradient.shape);
    unit.values[i] = 1;
    differences.values[i] = slope(layer, run, probe.name, unit);
  }
  FAIL(fmt::format("the gradient of \"{}\" gives a slope of {}, not {}\nfound {}\nexpected {}",
                   probe.name, found, probe.slope, show(gradient), show(differences)));
}

std::string describe_operands(const LayerCase& layer) {
  std::string text = fmt::format("seed {}, operands", layer.seed);
  for (const Operand& operand : layer.operands) {
    text += fmt::format(" {} {}{}{}", to_string(operand.dtype), to_string(operand.shape),
                        operand.shared ? " shared" : "", operand.image ? " image" : "");
  }
  return text;
}

}  // namespace

Shape Choices::broadcasting_to(const Shape& whole) {
  Shape part;
  for (int axis = flip() ? 0 : between(0, whole.rank()); axis < whole.rank(); ++axis) {
    part = part.append(between(0, 2) == 0 ? 1 : whole[axis]);
  }
  return part;
}

std::vector<int> Choices::permutation(int count) {
  std::vector<int> order;
  for (int next = 0; next < count; ++next) order.insert(order.begin() + between(0, next), next);
  return order;
}

void check_close(const Array& found, const Array& expected, double tolerance) {
  REQUIRE(to_string(found.shape) == to_string(expected.shape));
  double typical = small;
  for (const double value : expected.values) {
    if (std::isfinite(value)) typical += std::abs(value) / static_cast<double>(found.values.size());
  }
  for (std::size_t i = 0; i < found.values.size(); ++i) {
    const double is = found.values[i];
    const double should = expected.values[i];
    if (is == should || (std::isnan(is) && std::isnan(should))) continue;
    if (std::isfinite(should) &&
        std::abs(is - should) <= tolerance * (std::abs(should) + typical)) {
      continue;
    }
    FAIL(fmt::format("element {} is {}, not {}\nfound {}\nexpected {}", i, is, should, show(found),
                     show(expected)));
  }
}

LayerRun check_layer(const LayerCase& layer) {
  INFO(describe_operands(layer));
  LayerCase composed = layer;
  composed.options.offers = [](const kernels::Spec&) { return false; };

  std::optional<LayerRun> first;
  Array expected;
  std::vector<Probe> probes;
  const auto check = [&](const LayerRun& run) {
    INFO(fmt::format("forward: {}\nbackward: {}", fmt::join(run.forward, "; "),
                     fmt::join(run.backward, "; ")));
    if (!first) expected = expected_result(layer, run.type, run.arguments);
    check_close(run.result, expected, layer.tolerance);
    if (!first && layer.smooth && is_floating(run.type.dtype)) probes = take_probes(layer, run);
    for (const Probe& probe : probes) check_gradient(layer, run, probe);
    if (!first) first = run;
  };

  for (const auto& device : shared_devices()) {
    if (device->precision() != Precision::fp32) continue;
    INFO(device->description());
    bool fused = false;
    LayerCase watched = layer;
    watched.options.offers = [&](const kernels::Spec& spec) {
      const bool offered =
          device->offers(spec) && (!layer.options.offers || layer.options.offers(spec));
      fused |= offered;
      return offered;
    };
    check(run_layer(watched, *device));
    INFO("without fused kernels");
    if (fused) check(run_layer(composed, *device));
  }
  if (!first) skip("there is no fp32 device");
  return *first;
}

}  // namespace lockstep::test
