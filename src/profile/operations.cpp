#include "profile/operations.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>
#include <variant>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// A built-in operation has in parentheses the settings that say nothing about its speed, such as
/// a dropout layer's key. They would keep it from its equals.
std::string name_of(const Operation& operation) {
  std::string name = operation.describe();
  const std::size_t begin = name.find(" (");
  if (begin != std::string::npos && dynamic_cast<const Native*>(&operation) != nullptr) {
    name.erase(begin, name.find(')', begin) + 1 - begin);
  }
  return name;
}

/// Up to three distinct ones, in the operands' order, and vectors only if there is nothing else.
std::string shapes_of(const Operands& operands) {
  std::vector<Shape> shapes;
  for (const auto* side : {&operands.inputs, &operands.outputs}) {
    for (const TensorType& type : *side) {
      if (std::ranges::count(shapes, type.shape) == 0) shapes.push_back(type.shape);
    }
  }
  const auto is_vector = [](const Shape& shape) { return shape.rank() < 2; };
  if (!std::ranges::all_of(shapes, is_vector)) std::erase_if(shapes, is_vector);
  std::vector<std::string> texts;
  for (const Shape& shape : std::span(shapes).first(std::min<std::size_t>(shapes.size(), 3))) {
    texts.push_back(fmt::format("{}", fmt::join(shape, "x")));
  }
  return fmt::format("{}", fmt::join(texts, ", "));
}

/// A name up to its first number, or what is fused with it: "conv", or "linear".
std::string kind_of(std::string name) {
  // Only max pooling has its fused part in front.
  if (name.starts_with("relu + ")) name.erase(0, name.find('+') + 2);
  name.resize(std::min(name.find(" + "), name.size()));
  const auto number = std::ranges::adjacent_find(
      name, [](char first, char second) { return first == ' ' && second >= '0' && second <= '9'; });
  return {name.begin(), number};
}

void add_to(ProfileRow& sum, const ProfileRow& row) {
  sum.calls += row.calls;
  sum.ms += row.ms;
  sum.work = {sum.work.flops + row.work.flops, sum.work.bytes + row.work.bytes};
}

/// In billions a second.
double rate_of(double amount, const ProfileRow& row) {
  return row.ms > 0 ? amount / row.ms / 1e6 : 0;
}

ProfileRow sum_of(std::span<const ProfileRow> rows, std::string name) {
  ProfileRow sum{std::move(name)};
  for (const ProfileRow& row : rows) add_to(sum, row);
  return sum;
}

double element_count(const TensorType& type) {
  return static_cast<double>(type.shape.elements());
}

double axis_length(const TensorType& type, int axis) {
  return static_cast<double>(type.shape[axis]);
}

/// Each element of the convolution's result takes one filter.
double conv_multiply_adds(const TensorType& result, const TensorType& weights) {
  return element_count(result) * element_count(weights) / axis_length(weights, 0);
}

/// Two matmuls over every pair of tokens, or over half of them.
double attention_multiply_adds(const TensorType& result, bool causal) {
  return element_count(result) * axis_length(result, 1) * (causal ? 1 : 2);
}

double multiply_adds(const Operation& op, const Operands& operands) {
  using namespace kernels;
  const auto& [in, out] = operands;
  if (spec_of<Linear>(op)) return element_count(out[0]) * axis_length(in[0], -1);
  if (spec_of<SumOuterProducts>(op)) return element_count(in[0]) * axis_length(in[1], -1);
  if (const auto spec = spec_of<LinearCrossEntropy>(op))
    return (spec->weight_gradient ? 3 : 2) * element_count(in[0]) * axis_length(in[1], 0);
  if (spec_of<MatMul>(op)) return element_count(in[0]) * axis_length(out[0], -1);
  if (spec_of<Conv>(op)) return conv_multiply_adds(out[0], in[1]);
  if (spec_of<ConvBackwardData>(op)) return conv_multiply_adds(in[0], in[1]);
  if (spec_of<ConvBackwardWeights>(op)) return conv_multiply_adds(in[1], out[0]);
  if (const auto spec = spec_of<Attention>(op))
    return attention_multiply_adds(out[0], spec->causal);
  if (const auto spec = spec_of<AttentionBackward>(op))
    return 2 * attention_multiply_adds(in[0], spec->causal);
  return 0;
}

Work work_of(const Operation& operation, const Operands& operands) {
  std::size_t bytes = 0;
  for (const TensorType& type : operands.inputs) bytes += type.bytes();
  for (const TensorType& type : operands.outputs) bytes += type.bytes();
  if (spec_of<kernels::Gather>(operation)) {
    // It reads only the elements that it is asked for.
    bytes = operands.inputs[1].bytes() + 2 * operands.outputs[0].bytes();
  }
  return {2 * multiply_adds(operation, operands), static_cast<double>(bytes)};
}

}  // namespace

void OperationProfiler::add(const StepTimes& times, std::int64_t steps) {
  steps_ += steps;
  sums_.total += times.total;
  sums_.input += times.input;
  sums_.exposed += times.exposed;
  sums_.optimizer += times.optimizer;
}

void OperationProfiler::clear() {
  for (auto& [plan, times] : plans_) std::ranges::fill(times, KernelTime{});
  steps_ = 0;
  sums_ = {};
}

std::vector<ProfileRow> OperationProfiler::rows() const {
  const auto steps = static_cast<double>(steps_);
  std::map<std::pair<std::string, std::string>, ProfileRow> equals;
  for (const auto& [plan, times] : plans_) {
    for (std::size_t index = 0; index < times.size(); ++index) {
      if (times[index].calls == 0) continue;
      const Operation& operation = plan->operation(index);
      const Operands operands = plan->operands(index);
      const Work each = work_of(operation, operands);
      const double calls = static_cast<double>(times[index].calls) / steps;
      const ProfileRow row{name_of(operation),
                           shapes_of(operands),
                           calls,
                           1000 * times[index].seconds / steps,
                           {each.flops * calls, each.bytes * calls}};
      add_to(equals.try_emplace({row.name, row.shapes}, ProfileRow{row.name, row.shapes})
                 .first->second,
             row);
    }
  }
  std::vector<ProfileRow> rows;
  for (const auto& [key, row] : equals) rows.push_back(row);
  rows.push_back({.name = "(optimizer)", .ms = 1000 * sums_.optimizer / steps});
  rows.push_back({.name = "(input)", .ms = 1000 * sums_.input / steps});
  rows.push_back({.name = "(collectives)", .ms = 1000 * sums_.exposed / steps});
  const double rest = 1000 * sums_.total / steps - sum_of(rows, {}).ms;
  rows.push_back({.name = "(copies and bookkeeping)", .ms = std::max(rest, 0.0)});
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::ms);
  return rows;
}

std::vector<std::string> tabulate(std::span<const ProfileRow> rows) {
  const ProfileRow step = sum_of(rows, "the step");
  std::vector<std::string> lines{"  ms/step  share  calls  GFLOP/s    GB/s  operation"};
  const auto print = [&](const ProfileRow& row, std::string_view indent) {
    const auto figure = [](double value, int decimals) {
      return value > 0 ? fmt::format("{:.{}f}", value, decimals) : "";
    };
    const bool is_whole = std::abs(row.calls - std::round(row.calls)) < 0.005;
    lines.push_back(fmt::format("{:9.3f} {:5.1f}% {:>6} {:>8} {:>7}  {}{}{}{}", row.ms,
                                100 * row.ms / step.ms, figure(row.calls, is_whole ? 0 : 2),
                                figure(rate_of(row.work.flops, row), 1),
                                figure(rate_of(row.work.bytes, row), 1), indent, row.name,
                                row.shapes.empty() ? "" : ": ", row.shapes));
  };

  std::map<std::string, std::vector<ProfileRow>> members;
  for (const ProfileRow& row : rows) members[kind_of(row.name)].push_back(row);
  std::vector<ProfileRow> kinds;
  for (const auto& [kind, list] : members) kinds.push_back(sum_of(list, kind));
  std::ranges::stable_sort(kinds, std::greater(), &ProfileRow::ms);
  for (const ProfileRow& kind : kinds) {
    const std::vector<ProfileRow>& list = members[kind.name];
    print(list.size() == 1 ? list[0] : kind, "");
    for (const ProfileRow& row : list) {
      if (list.size() > 1 && row.ms >= step.ms / 100) print(row, "  ");
    }
  }
  print(step, "");
  return lines;
}

std::string profile_json(std::span<const ProfileRow> rows, std::int64_t steps,
                         const PeakRates& peak) {
  using Json = nlohmann::ordered_json;
  const double step_ms = sum_of(rows, {}).ms;
  Json profile{{"format_version", 1},
               {"steps", steps},
               {"step_ms", step_ms},
               {"peak_gflops", peak.gflops},
               {"memory_gb_per_second", peak.gb_per_second}};
  for (const ProfileRow& row : rows) {
    const auto rate = [&](double amount) {
      return amount > 0 ? Json(rate_of(amount, row)) : Json();
    };
    profile["operations"].push_back({{"name", row.name},
                                     {"shapes", row.shapes},
                                     {"calls", row.calls},
                                     {"ms", row.ms},
                                     {"share", row.ms / step_ms},
                                     {"gflops", rate(row.work.flops)},
                                     {"gb_per_second", rate(row.work.bytes)}});
  }
  return profile.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep
