#include "optim/recorded_rule.hpp"

#include <bit>
#include <map>
#include <string_view>

#include <lockstep/nn/math.hpp>

#include "core/fail.hpp"
#include "graph/map.hpp"
#include "graph/rearrange.hpp"

namespace lockstep::optim {

/// The parameter that a rule is given. Its values are variables of the program, at fixed addresses.
class RecordedRule::Recorder final : public Parameter {
 public:
  Recorder(RecordedRule& rule, Graph& graph, const Custom& optimizer, const RuleOperands& operands)
      : rule_(rule), graph_(graph) {
    name = operands.name;
    decays = operands.decays;
    weight_decay = decays ? optimizer.weight_decay : 0;
    weight = old_weight_ = declare("weight", DType::f32, operands.shape, operands.weight);

    UpdateDecision* const decision = operands.decision;
    commit_ = declare("commit", DType::u8, {}, &decision->commit);
    // A map reads no i64, so it gets the count's low half.
    static_assert(std::endian::native == std::endian::little);
    step = nn::cast(declare("step", DType::i32, {}, &decision->commits), DType::f32);
    lr = broadcast_to(declare("lr", DType::f64, {}, &operands.settings->lr), step.type());
    gradient = record_map(graph, "scale",
                          {declare("gradient", DType::f32, operands.shape, operands.gradient),
                           declare("scale", DType::f64, {}, &decision->gradient_scale)},
                          weight.type(), [](auto x) { return x[0] * x[1]; });
  }

  Value& state(std::string_view key, const Shape& shape) override {
    if (key.empty() || key.find('/') != key.npos || shape.elements() == 0) {
      reject("state needs elements and a name without \"/\", and \"{}\" is {}", key,
             to_string(shape));
    }
    auto& [before, after] = states_[std::string(key)];
    if (!before) before = after = declare(fmt::format("state {}", key), DType::f32, shape, nullptr);
    if (before.shape() != shape) {
      reject("the state \"{}\" is used as {} and as {}", key, to_string(before.shape()),
             to_string(shape));
    }
    return after;
  }

  /// Makes what the rule has assigned the program's outputs.
  void finish() {
    if (!program_.inputs.empty() || program_.variables.size() != rule_.addresses_.size()) {
      reject("a rule cannot declare inputs, parameters or buffers. Use `Parameter::state`.");
    }
    replace("the weight", old_weight_, weight);
    if (id_of(weight) == id_of(old_weight_)) reject("the rule never assigns to the weight");
    for (const auto& [key, values] : states_) {
      if (id_of(values.first) == id_of(values.second)) {
        reject(
            "the rule never assigns to the state \"{0}\".\nTake it by reference, as in `Value& m = "
            "parameter.state(\"{0}\")`.",
            key);
      }
      rule_.state_.push_back({key, values.first.shape(), id_of(values.first)});
      replace(fmt::format("the state \"{}\"", key), values.first, values.second);
    }
  }

 private:
  ValueId id_of(Value value) const { return GraphInternals::id_of(graph_, value); }

  Value declare(std::string what, DType dtype, const Shape& shape, void* address) {
    const ValueId id = program_.add_value({dtype, shape, false});
    program_.variables.push_back({.name = std::move(what), .value = id});
    rule_.addresses_[id] = address;
    return GraphInternals::value(graph_, id);
  }

  void replace(const std::string& what, Value before, Value after) {
    if (after.type().per_example) {
      reject("{} cannot depend on an example, as nn::rand and nn::dropout do", what);
    }
    if (after.type().dtype != DType::f32 || after.shape() != before.shape()) {
      reject("{} is {}, and the rule makes it {}", what, to_string(before.type()),
             to_string(after.type()));
    }
    // A skipped step runs the same kernels, since the host does not know that it is one.
    program_.outputs.push_back({what, id_of(nn::where(commit_, after, before))});
    rule_.replaced_.push_back(id_of(before));
  }

  RecordedRule& rule_;
  Graph& graph_;
  Program& program_ = GraphInternals::program_of(graph_);
  Value old_weight_;
  Value commit_;
  /// Each tensor of state before the step, and as the rule has left it so far.
  std::map<std::string, std::pair<Value, Value>> states_;
};

RecordedRule::RecordedRule(const Custom& optimizer, const RuleOperands& operands, Device& device) {
  const Model update([&](Graph& graph) {
    Recorder parameter(*this, graph, optimizer, operands);
    optimizer.rule(parameter);
    parameter.finish();
  });
  RecordOptions options = RecordOptions{}.on(device);
  options.autocast = false;
  try {
    program_ = build_program(update, Mode::prediction, options);
  } catch (const InputError& error) {
    reject("the optimizer \"{}\" cannot update {}: {}", optimizer.name, operands.name,
           error.what());
  }
}

std::size_t RecordedRule::plan(Device& device, std::span<float* const> state) {
  for (std::size_t index = 0; index < state_.size(); ++index) {
    addresses_[state_[index].value] = state[index];
  }
  return plan_.emplace(program_, 1, device, addresses_).workspace_bytes();
}

/// The results wait in the workspace until all are known, since any may read any of the old values.
void RecordedRule::run(std::byte* workspace, Stream& stream) {
  NoCollectives alone;
  plan_->bind(workspace);
  plan_->run(stream, alone);
  for (std::size_t index = 0; index < replaced_.size(); ++index) {
    const ValueId old = replaced_[index];
    stream.copy(plan_->address_of(old), plan_->address_of(program_.outputs[index].value),
                program_.types[old].in_batch(1).bytes());
  }
}

}  // namespace lockstep::optim
