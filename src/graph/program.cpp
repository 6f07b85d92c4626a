#include "graph/program.hpp"

#include <algorithm>

#include <fnmatch.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "device/step_state.hpp"
#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// As in PEFT, a target may leave out the first parts of a layer's name.
bool names_layer(const std::string& target, const std::string& layer) {
  return covers(target, layer) || covers("*." + target, layer);
}

void check_adapters(const Program& program) {
  const Adapters& adapters = program.options.adapters;
  if (adapters.rank == 0) return;
  for (const std::string& target : adapters.targets) {
    const auto is_named = [&](const AdaptedLayer& layer) {
      return names_layer(target, layer.name);
    };
    if (std::ranges::any_of(program.adapted_layers, is_named)) continue;
    reject(
        "`LoraOptions::targets` has \"{}\", which names no linear layer before the head.\nGive "
        "the last part of a layer's name, such as q_proj or c_attn.",
        target);
  }
  if (program.adapted_layers.empty()) {
    reject("the model has no linear layer before its head, so `LoraOptions::rank` adapts nothing");
  }
}

void check_recording(const Program& program) {
  check_adapters(program);
  if (program.mode == Mode::prediction && program.outputs.empty()) {
    reject("the model has no output. Give it one with Graph::output.");
  }
  if (program.mode != Mode::prediction && program.losses.empty()) {
    reject("the model has no loss. Give it one with Graph::minimize.");
  }
  std::vector<std::string> names;
  for (const Variable& variable : program.variables) {
    names.push_back(variable.name);
    names.insert(names.end(), variable.aliases.begin(), variable.aliases.end());
  }
  require_matches(program.options.freeze, names, "to freeze");
  require_matches(program.options.train_only, names, "to train");
}

/// A sum over the batch covers one rank's examples, or one micro-batch. It may end as a tally, but
/// an example's result that depended on it would change with the number of ranks.
void check_examples_stay_apart(const Program& program) {
  const auto per_example = [&](ValueId value) { return program.types[value].per_example; };
  // The operation of the user's that summed over the batch on the way to each value.
  std::vector<const Operation*> summed_by(program.types.size());
  for (const Node& node : program.nodes) {
    const Operation* before = nullptr;
    for (const ValueId input : node.inputs) before = before != nullptr ? before : summed_by[input];
    const bool sums = dynamic_cast<const Native*>(node.operation.get()) == nullptr &&
                      std::ranges::any_of(node.inputs, per_example);
    for (const ValueId output : node.outputs) {
      if (!per_example(output)) {
        summed_by[output] = sums ? node.operation.get() : before;
      } else if (before != nullptr) {
        reject(
            "the model mixes examples: \"{}\" sums over the batch, and \"{}\" hands the result to "
            "each example.\nTraining would then depend on the number of ranks. Use nn::batch_norm "
            "for statistics of the batch.",
            before->describe(), node.operation->describe());
      }
    }
  }
}

void keep_results_of_mode(Program& program) {
  if (program.mode != Mode::prediction) program.outputs.clear();
  if (program.mode != Mode::training) program.statistics.clear();
  if (program.mode == Mode::prediction) program.losses.clear();
  if (program.mode != Mode::evaluation) program.tallies.resize(program.losses.size());
}

/// Drops the trailing inputs that nothing reads, so that data to predict on needs no labels.
void drop_unread_last_inputs(Program& program) {
  std::vector<ValueId> read = program.results();
  for (const Node& node : program.nodes)
    read.insert(read.end(), node.inputs.begin(), node.inputs.end());
  while (!program.inputs.empty() && std::ranges::count(read, program.inputs.back().value) == 0) {
    program.inputs.pop_back();
  }
}

std::vector<std::string> describe_with(const Program& program, const std::vector<Node>& nodes) {
  std::vector<std::string> lines;
  for (const Input& input : program.inputs) {
    lines.push_back(fmt::format("input {} {}", input.name, to_string(program.types[input.value])));
  }
  for (const Variable& variable : program.variables) {
    lines.push_back(fmt::format(
        "{} {}{}{}{}", variable.name, to_string(program.types[variable.value]),
        variable.options.decays ? "" : " without decay", variable.frozen ? " frozen" : "",
        variable.momentum > 0 ? fmt::format(" tracked at {}", variable.momentum) : ""));
  }
  for (std::size_t index = 0; index < program.losses.size(); ++index) {
    lines.push_back(fmt::format("\"{}\" with a weight of {}", program.tallies[index].name,
                                program.losses[index].weight));
  }
  for (const Node& node : nodes) {
    std::string line = node.operation->describe() + " of";
    for (const ValueId input : node.inputs) line += fmt::format(" %{}", input);
    lines.push_back(line);
  }
  return lines;
}

}  // namespace

bool Adapters::is_target(const std::string& layer) const {
  return targets.empty() || std::ranges::any_of(targets, [&](const auto& target) {
           return names_layer(target, layer);
         });
}

bool RecordOptions::freezes(const Variable& variable) const {
  const auto is_covered_by = [&](const std::vector<std::string>& patterns) {
    const auto is_covered = [&](const std::string& name) { return any_covers(patterns, name); };
    return is_covered(variable.name) || std::ranges::any_of(variable.aliases, is_covered);
  };
  return !variable.options.trains || variable.is_base || is_covered_by(freeze) ||
         (!train_only.empty() && !is_covered_by(train_only));
}

RecordOptions RecordOptions::on(const Device& device) const {
  RecordOptions options = *this;
  options.autocast = device.precision() == Precision::bf16;
  options.offers = [&device](const kernels::Spec& spec) { return device.offers(spec); };
  return options;
}

ValueId Program::add_value(const ValueType& type) {
  types.push_back(type);
  in_other_layout.push_back(no_value);
  origins.emplace_back();
  return static_cast<ValueId>(types.size()) - 1;
}

std::vector<ValueId> Program::results() const {
  std::vector<ValueId> values;
  for (const auto* list : {&outputs, &tallies, &gradients, &statistics}) {
    for (const NamedValue& result : *list) values.push_back(result.value);
  }
  return values;
}

Program build_program(const Model& model, Mode mode, const RecordOptions& options) {
  Program program{mode, options};
  program.example_ids = program.add_value({DType::i64});
  program.step_settings = program.add_value({DType::u8, record_type<StepSettings>().shape, false});

  Graph graph = GraphInternals::into(program);
  model.record(graph);
  check_recording(program);
  keep_results_of_mode(program);
  // Pruning first leaves values with one reader, which fusion needs.
  prune(program);
  check_examples_stay_apart(program);
  fuse(program);
  fuse_maps(program);
  if (mode == Mode::training) differentiate(program);

  const auto keep = [&](NamedValue& result, std::optional<std::size_t> finished) {
    result.value =
        GraphInternals::id_of(graph, store(GraphInternals::value(graph, result.value), finished));
  };
  std::size_t finished = program.gradients.size();
  for (NamedValue& sum : program.statistics) keep(sum, ++finished);
  for (NamedValue& tally : program.tallies) keep(tally, std::nullopt);
  prune(program);
  program.portable_nodes = program.nodes;
  if (mode == Mode::training) {
    chunk_logits(program);
    fuse_backward(program);
    fuse_maps(program);
  }
  if (options.autocast) autocast(program);
  if (mode == Mode::training) {
    recompute(program);
    pack_weights(program);
  }
  fuse_stems(program);
  if (mode == Mode::prediction) drop_unread_last_inputs(program);
  return program;
}

bool covers(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

bool any_covers(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return covers(pattern, name); });
}

void require_matches(const std::vector<std::string>& patterns,
                     const std::vector<std::string>& names, std::string_view purpose) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(names, [&](const auto& name) { return covers(pattern, name); }))
      continue;
    reject("no variable {} matches \"{}\". The model has {}.", purpose, pattern,
           format_list(names));
  }
}

std::int64_t count_collectives(const Program& program) {
  return std::ranges::count_if(program.nodes, [](const Node& node) {
    return dynamic_cast<const AllReduce*>(node.operation.get()) != nullptr;
  });
}

void prune(Program& program) {
  std::vector<bool> needed(program.types.size());
  for (const ValueId result : program.results()) needed[result] = true;
  const auto is_needed = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](ValueId output) { return needed[output]; });
  };
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    for (const ValueId input : node->inputs) needed[input] = true;
  }
  program.forward_nodes =
      std::ranges::count_if(std::span(program.nodes).first(program.forward_nodes), is_needed);
  std::erase_if(program.nodes, [&](const Node& node) { return !is_needed(node); });
  // A value's copy in the other layout may just have lost the node that computed it.
  std::ranges::fill(program.in_other_layout, no_value);
}

std::vector<std::string> describe(const Program& program) {
  return describe_with(program, program.nodes);
}

std::vector<std::string> describe_portably(const Program& program) {
  return describe_with(program, program.portable_nodes);
}

std::string to_string(const ValueType& type) {
  return fmt::format("{} {}", to_string(type.dtype), to_string(type.shape));
}

}  // namespace lockstep
