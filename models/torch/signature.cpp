#include "models/torch/signature.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "models/torch/interpreter.hpp"

namespace lockstep::models::pt2 {
namespace {

void for_each_node(const FxGraph& graph, const std::function<void(const FxNode&)>& visit) {
  for (const FxNode& node : graph.nodes) {
    visit(node);
    for (const auto& [name, argument] : node.arguments) {
      if (argument.graph) for_each_node(*argument.graph, visit);
    }
  }
}

/// The rows of the smallest embedding in which all of an input is looked up as it is, or else 0.
std::int64_t ids_of(const Package& package, const std::string& input) {
  constexpr auto keep_all = std::to_array<std::string_view>(
      {"view", "reshape", "flatten", "to", "contiguous", "transpose"});
  std::set<std::string> same{input};
  std::int64_t rows = 0;
  for (const FxNode& node : package.program().graph.nodes) {
    if (node.arguments.empty() || node.results.empty()) continue;
    const std::string& first = node.arguments[0].second.text;
    if (std::ranges::count(keep_all, operation_of(node)) > 0 && same.contains(first))
      same.insert(node.results[0]);
    if (operation_of(node) != "embedding" || node.arguments.size() < 2 ||
        !same.contains(node.arguments[1].second.text))
      continue;
    const std::vector<Argument>& sizes = meta_in(package, first).sizes;
    if (!sizes.empty() && (rows == 0 || sizes[0].integer < rows)) rows = sizes[0].integer;
  }
  return rows;
}

void describe(const Argument& argument, std::string& text) {
  text +=
      fmt::format(" {} {} {} [", argument.kind == Argument::Kind::symbolic ? 0 : argument.integer,
                  argument.real, argument.text);
  for (const Argument& element : argument.list) describe(element, text);
  text += ']';
}

}  // namespace

Modes::Modes(const FxGraph& graph) {
  for_each_node(graph, [&](const FxNode& node) {
    if (random == nullptr && is_always_random(node)) random = &node;
    // Without running statistics, batch norm has the flag of training in both modes.
    const auto tracks = [](const auto& one) {
      return one.first == "running_mean" && one.second.kind != Argument::Kind::none;
    };
    if (operation_of(node).find("batch_norm") != std::string_view::npos &&
        std::ranges::none_of(node.arguments, tracks)) {
      return;
    }
    evaluates |= operation_of(node).ends_with("_no_training");
    for (const auto& [name, argument] : node.arguments) {
      if (name == "train" || name == "training")
        (argument.integer != 0 ? trains : evaluates) = true;
    }
  });
}

std::string export_line(std::string_view mode) {
  return fmt::format(
      "  torch.export.export(model.{}(), args, dynamic_shapes=[{{0: torch.export.Dim.DYNAMIC}}] * "
      "len(args))",
      mode);
}

const TensorMeta& meta_in(const Package& package, const std::string& tensor) {
  const auto& tensors = package.program().graph.tensors;
  const auto meta = tensors.find(tensor);
  if (meta == tensors.end())
    reject("{} is damaged: it does not describe {:.200}", package.name(), tensor);
  return meta->second;
}

std::vector<const Placeholder*> inputs_in(const Package& package) {
  std::vector<const Placeholder*> inputs;
  for (const Placeholder& one : package.program().placeholders) {
    if (one.kind == Placeholder::Kind::input) inputs.push_back(&one);
  }
  return inputs;
}

Input describe_input(const Package& package, const Placeholder& input, std::string_view mode) {
  const TensorMeta& meta = meta_in(package, input.tensor);
  if (meta.sizes.empty() || !symbol_of(meta.sizes[0])) {
    reject(
        "{}: the input {:.200} has a fixed batch size.\nExport the model from two examples or "
        "more, with\n{}",
        package.name(), input.name, export_line(mode));
  }
  if (!meta.dtype)
    reject("{}: the input {:.200} does not hold real numbers", package.name(), input.name);
  Dims sizes;
  for (const Argument& size : std::span(meta.sizes).subspan(1)) sizes.push_back(size.integer);
  if (is_floating(*meta.dtype)) return {input.name, Shape(sizes)};
  return {input.name, Shape(sizes), DType::i32, ids_of(package, input.tensor)};
}

const Output& main_output(const Package& package) {
  const std::vector<Output>& outputs = package.program().outputs;
  const auto found =
      outputs.size() == 1 ? outputs.begin() : std::ranges::find(outputs, "logits", &Output::name);
  if (found != outputs.end()) return *found;
  reject(
      "{}: the model returns {}, and none is named \"logits\".\nReturn one tensor, or a dictionary "
      "with that key.",
      package.name(), plural(std::ssize(outputs), "tensor"));
}

Shape sample_shape(const Package& package, const Output& output) {
  Sizes sizes;
  for (const Placeholder* input : inputs_in(package)) {
    const std::vector<Argument>& stated = meta_in(package, input->tensor).sizes;
    sizes.set_batch_symbol(symbol_of(stated.at(0)).value_or(""));
    for (const Argument& size : stated) sizes.set(symbol_of(size).value_or(""), size.integer);
  }
  try {
    return TensorType(meta_in(package, output.tensor), sizes).example_shape();
  } catch (const InputError&) {
    // Recording it tells which operation is at fault.
    return {};
  }
}

bool ends_with_convolution(const Package& package) {
  constexpr auto move_axes = std::to_array<std::string_view>(
      {"linear", "matmul", "addmm", "bmm", "einsum", "permute", "transpose", "mT", "movedim",
       "moveaxis", "swapaxes", "swapdims"});
  std::string tensor = main_output(package).tensor;
  const std::vector<FxNode>& nodes = package.program().graph.nodes;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::count(node->results, tensor) == 0) continue;
    if (operation_of(*node).starts_with("conv")) return true;
    if (node->arguments.empty() || std::ranges::count(move_axes, operation_of(*node)) > 0) break;
    tensor = node->arguments[0].second.text;
  }
  return false;
}

std::uint64_t fingerprint_of(const Package& package) {
  std::string text;
  for_each_node(package.program().graph, [&](const FxNode& node) {
    text += node.target;
    for (const auto& [name, argument] : node.arguments) describe(argument, text += name);
  });
  std::uint64_t hash = hash_bytes(std::as_bytes(std::span(text)));
  for (const Placeholder& one : package.program().placeholders) {
    if (one.kind == Placeholder::Kind::constant)
      hash = hash_bytes(package.read(one.name).bytes(), hash);
  }
  return hash;
}

}  // namespace lockstep::models::pt2
