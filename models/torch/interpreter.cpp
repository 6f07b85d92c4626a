#include "models/torch/interpreter.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::models::pt2 {
namespace {

constexpr std::size_t most_problems_shown = 30;
/// Each tensor lists the problems that it depends on, which would take quadratic memory.
constexpr std::size_t most_problems_tracked = 100;
constexpr std::string_view no_grad_block = "torch.ops.higher_order.wrap_with_set_grad_enabled";
constexpr std::string_view autocast_block = "torch.ops.higher_order.wrap_with_autocast";

/// The name of the operation whose result `name` writes to its first argument, if it does.
std::optional<std::string> out_of_place(std::string_view name) {
  if (name.starts_with("__i")) return "__" + std::string(name.substr(3));
  if (!name.ends_with('_') || name.starts_with("__")) return std::nullopt;
  return std::string(name.substr(0, name.size() - 1));
}

/// Whether it only computes or checks sizes, whose formulas the file has anyway.
bool is_about_sizes(const FxNode& node) {
  const std::string_view name = operation_of(node);
  return node.results.empty() &&
         (!node.target.starts_with("torch.ops.") || name.starts_with("sym_") ||
          name.starts_with("_assert") || name == "item" || name == "_local_scalar_dense");
}

void add_problems(const Argument& argument, const Scope& scope, std::set<std::size_t>& problems) {
  for (const Argument& element : argument.list) add_problems(element, scope, problems);
  const auto found = scope.tensors.find(argument.text);
  if (argument.kind != Argument::Kind::tensor || found == scope.tensors.end()) return;
  problems.insert(found->second.storage().problems.begin(), found->second.storage().problems.end());
}

/// The parameter or buffer that is the node's `out`, or else its first argument. It may be none.
std::string_view variable_changed_by(const FxNode& node, const Scope& scope) {
  if (node.arguments.empty()) return {};
  const auto out =
      std::ranges::find_if(node.arguments, [](const auto& one) { return one.first == "out"; });
  const Argument& target = (out != node.arguments.end() ? *out : node.arguments[0]).second;
  const auto self = scope.tensors.find(target.text);
  if (self == scope.tensors.end()) return {};
  const auto variable = std::ranges::find_if(scope.variables, [&](const auto& one) {
    return one.first->writes == self->second.storage().writes;
  });
  return variable == scope.variables.end() ? std::string_view() : variable->second;
}

/// Zeros in place of a result that could not be recorded. If there can be no such tensor, it is
/// empty.
Traced stand_in(const FxNode& node, const Scope& scope, std::size_t index) {
  try {
    const Call call(node, scope);
    const TensorType type = call.result(index);
    const Value zeros = nn::expand_batch(nn::full(scope.graph, type.example_shape(), 0));
    return call.finish({zeros, type.sizes}, index);
  } catch (const InputError&) {
    return {{}, {0}};
  }
}

/// Under torch.no_grad(), a tensor gets new numbers and keeps its gradient.
Value written_without_gradient(Value old, Value updated) {
  if (old.type().dtype != DType::f32) return updated;
  return updated + nn::where(nn::isfinite(old), old - nn::detach(old), 0);
}

/// What leaves a block of torch.no_grad() has no gradient, unless it is a tensor that entered it.
Traced leaving_no_grad(const Traced& result, const Scope& block) {
  const auto is_result = [&](const Argument& input) {
    const auto found = block.tensors.find(input.text);
    return found != block.tensors.end() && &found->second.storage() == &result.storage() &&
           found->second.view() == result.view();
  };
  if (result.is_empty() || result.dtype() != DType::f32 ||
      std::ranges::any_of(block.fx.inputs, is_result)) {
    return result;
  }
  return result.standing_for(nn::detach(result.read(result.example_shape())), result.sizes());
}

}  // namespace

const Rules& all_rules() {
  static const Rules all = [] {
    Rules rules;
    for (const auto add_some :
         {add_elementwise_rules, add_view_rules, add_indexing_rules, add_reduction_rules,
          add_factory_rules, add_random_rules, add_product_rules, add_norm_rules, add_spatial_rules,
          add_sequence_rules, add_loss_rules}) {
      add_some(rules);
    }
    return rules;
  }();
  return all;
}

bool is_always_random(const FxNode& node) {
  static const Rules random = [] {
    Rules rules;
    add_random_rules(rules);
    return rules;
  }();
  const std::string_view name = operation_of(node);
  return random.contains(out_of_place(name).value_or(std::string(name)));
}

void Interpreter::run(Scope& scope) {
  for (const FxNode& node : scope.fx.nodes) {
    if (!is_about_sizes(node)) run(node, scope);
  }
}

void Interpreter::run(const FxNode& node, Scope& scope) {
  const std::string_view name = operation_of(node);
  const bool is_block = name == no_grad_block || name == autocast_block;
  std::set<std::size_t> problems;
  for (const auto& [key, argument] : node.arguments) {
    if (!is_block) add_problems(argument, scope, problems);
  }
  std::vector<Traced> results;
  std::optional<std::string> reason;
  try {
    results = is_block ? inline_graph(node, scope) : record(node, scope);
  } catch (const InputError& error) {
    reason = error.what();
  } catch (const std::out_of_range&) {
    reason = "has a list that is too short";
  }
  if (reason) (node.results.empty() ? always_ : problems).insert(refuse(node, *reason));
  while (problems.size() > most_problems_tracked) problems.erase(std::prev(problems.end()));
  if (reason && out_of_place(name) && !node.arguments.empty()) {
    // Other views of the tensor would show what it was to write.
    const auto self = scope.tensors.find(node.arguments[0].second.text);
    if (self != scope.tensors.end()) results.push_back(self->second);
  }

  for (std::size_t index = 0; index < node.results.size(); ++index) {
    const bool is_missing = index >= results.size();
    const Traced result = is_missing ? stand_in(node, scope, index) : results[index];
    result.storage().problems.insert(problems.begin(), problems.end());
    if (is_missing && !reason) {
      result.storage().problems.insert(
          refuse(node, fmt::format("has a result number {} that is not supported", index + 1)));
    }
    scope.tensors.insert_or_assign(node.results[index], result);
  }
}

std::vector<Traced> Interpreter::record(const FxNode& node, Scope& scope) {
  const std::string_view name = operation_of(node);
  const std::optional<std::string> plain =
      all_rules().contains(name) ? std::nullopt : out_of_place(name);
  Call call(node, scope);
  const bool writes = plain || call.has("out");
  const bool adds = name.starts_with("add");
  const std::string_view variable = writes || adds ? variable_changed_by(node, scope) : "";
  // Batch norm counts its own batches.
  if (adds && variable.ends_with(batch_counter)) return {call.tensor()};
  if (writes && !variable.empty()) {
    refuse_change(node, variable);
    return {call.tensor()};
  }
  const auto rule = all_rules().find(plain.value_or(std::string(name)));
  if (rule == all_rules().end()) reject("is not supported");
  if (node.has_custom_backward && scope.has_gradients) {
    reject("is part of a torch.autograd.Function, whose backward pass torch.export leaves out");
  }
  if (call.results() == 1 && elements_of(call.result().sizes) == 0)
    return {{{}, call.result().sizes}};

  Results given = rule->second(call);
  call.require_all_used();
  for (const Value value : given.values) given.views.emplace_back(value, dims_of(value.shape()));
  for (std::size_t index = 0; index < given.views.size(); ++index) {
    given.views[index] = call.finish(given.views[index], index);
  }
  if (!writes) return given.views;

  const Traced target = call.tensor(plain ? "self" : "out");
  const Traced& result = given.views.at(0);
  call.depend_on(target);
  call.depend_on(result);
  const Value updated = result.read(target.example_shape());
  target.write(scope.has_gradients
                   ? updated
                   : written_without_gradient(target.read(updated.shape()), updated));
  return {target};
}

// The block's first arguments are its settings, and those after its graph are that graph's inputs.
std::vector<Traced> Interpreter::inline_graph(const FxNode& node, Scope& scope) {
  const auto body =
      std::ranges::find_if(node.arguments, [](auto& one) { return one.second.graph != nullptr; });
  if (body == node.arguments.end() || node.results.empty()) reject("has no graph, or no result");
  const FxGraph& fx = *body->second.graph;
  Scope inner{scope.graph,
              fx,
              scope.sizes,
              scope.variables,
              scope.switches_flags,
              scope.has_gradients,
              scope.prefix + node.results[0] + "/"};
  if (node.target == no_grad_block) inner.has_gradients = node.arguments[0].second.integer != 0;
  for (std::size_t index = 0; index < fx.inputs.size(); ++index) {
    const Argument& given = node.arguments.at(body - node.arguments.begin() + 1 + index).second;
    if (given.kind != Argument::Kind::tensor) continue;
    inner.tensors.insert_or_assign(fx.inputs[index].text, scope.tensors.at(given.text));
  }
  run(inner);
  std::vector<Traced> results;
  for (const Argument& output : fx.outputs) {
    if (output.kind != Argument::Kind::tensor) continue;
    const Traced& result = inner.tensors.at(output.text);
    results.push_back(inner.has_gradients ? result : leaving_no_grad(result, inner));
  }
  return results;
}

std::size_t Interpreter::refuse(const FxNode& node, const std::string& reason) {
  // The layers of a model repeat a line, which is named once.
  const std::string what =
      fmt::format("{:.100} {}", operation_of(node), reason.substr(0, reason.find('\n')));
  const auto [entry, is_new] = numbers_.try_emplace(what + node.source, problems_.size());
  if (is_new) {
    problems_.push_back(fmt::format("\n  {}{}{}{}{}", what, node.module.empty() ? "" : "\n    in ",
                                    node.module, node.source.empty() ? "" : "\n    at ",
                                    node.source));
  }
  return entry->second;
}

void Interpreter::refuse_change(const FxNode& node, std::string_view variable) {
  always_.insert(refuse(
      node,
      fmt::format("changes {:.200}, and only batch norm may change the model's state", variable)));
}

void Interpreter::require_supported(const std::string& file,
                                    const std::vector<Traced>& results) const {
  std::set<std::size_t> all = always_;
  for (const Traced& result : results) {
    all.insert(result.storage().problems.begin(), result.storage().problems.end());
  }
  if (all.empty()) return;
  std::string list;
  for (std::size_t shown = 0; const std::size_t index : all) {
    if (shown++ < most_problems_shown) list += problems_[index];
  }
  if (all.size() > most_problems_shown)
    list += fmt::format("\n  and {} more", all.size() - most_problems_shown);
  reject(
      "{} has {} that Lockstep cannot train:{}\nWrite {} with the operations that docs/pytorch.md "
      "lists, or use DDP as docs/python.md shows.",
      file, plural(std::ssize(all), "operation"), list, all.size() == 1 ? "it" : "them");
}

}  // namespace lockstep::models::pt2
