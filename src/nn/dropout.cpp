#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/internals.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

// The mask is a function of the example, so backward computes it again and nothing stores it.
class Dropout final : public Builtin<kernels::Dropout> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("dropout {} (key {:x})", spec().probability, spec().purpose.id);
  }
  Traits traits() const override { return {.overwrites = {0}}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    pass.input_gradients[0] =
        record<Dropout>(spec(), {pass.output_gradients[0], pass.inputs[1], pass.inputs[2]});
  }
};

}  // namespace

Value dropout(std::string_view name, Value x, float probability) {
  require_floats(name, x.type());
  if (!x.type().per_example) reject("{}: dropout applies to examples, not to a variable", name);
  if (!(probability >= 0 && probability < 1)) {
    reject("{}: expected a probability of at least 0 and below 1, found {}", name, probability);
  }
  Graph& graph = x.graph();
  if (!graph.training() || probability == 0) return x;
  const Program& program = GraphInternals::program_of(graph);
  return record<Dropout>(kernels::Dropout{probability, Purpose::named(member("dropout", name))},
                         {x, GraphInternals::value(graph, program.example_ids),
                          GraphInternals::value(graph, program.step_settings)});
}

}  // namespace lockstep::nn
