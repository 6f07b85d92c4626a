#include "graph/counting.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// A tally with the count of `loss`. That is the loss itself if its operation knows no shorter way.
ValueId count_of(Graph& graph, const Program& recorded, ValueId loss) {
  const auto node = std::ranges::find_if(recorded.nodes, [&](const Node& one) {
    return !one.outputs.empty() && one.outputs[0] == loss;
  });
  if (node == recorded.nodes.end()) return loss;
  const auto* counted = dynamic_cast<const Counted*>(node->operation.get());
  if (counted == nullptr) return loss;
  std::vector<Value> inputs;
  for (const ValueId input : node->inputs) inputs.push_back(GraphInternals::value(graph, input));
  return GraphInternals::id_of(graph, counted->count(inputs));
}

}  // namespace

std::shared_ptr<const Program> counting_program(const Program& recorded) {
  // As a model for evaluation, it goes through the usual passes, which prune all but the counts.
  const Model counts([&](Graph& graph) {
    Program& program = GraphInternals::program_of(graph);
    program = recorded;
    program.mode = Mode::evaluation;
    program.options = {.autocast = recorded.options.autocast, .offers = recorded.options.offers};
    program.counting = nullptr;
    program.tallies.resize(program.losses.size());
    for (NamedValue& loss : program.tallies) loss.value = count_of(graph, recorded, loss.value);
  });
  auto program = std::make_shared<const Program>(
      build_program(counts, Mode::evaluation, {.autocast = recorded.options.autocast}));
  if (count_collectives(*program) > 0) {
    reject(
        "the model has several losses, and the labels or weights of one depend on synchronized "
        "batch norm.\nCompute them without it, or use `TrainerOptions::batch_norm = "
        "BatchNorm::local`.");
  }
  return program;
}

}  // namespace lockstep
