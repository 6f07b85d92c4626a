// Reaches device memory only through a stream, so it knows nothing of a back end.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/nn/math.hpp>

#include "core/fail.hpp"
#include "device/step_state.hpp"
#include "graph/plan.hpp"
#include "graph/rearrange.hpp"
#include "nn/layer_check.hpp"

namespace lockstep::test {
namespace {

constexpr std::int64_t first_example = 100;
constexpr float loss_seed = 0.75F;
const std::string result_name = "the result";

/// The same memory, with its first axis taken for the batch or the reverse. So an operand can be a
/// parameter underneath, and get a gradient.
class Rebatch final : public Intrinsic {
 public:
  explicit Rebatch(const ValueType& type) : type_(type) {}

  std::string describe() const override { return "rebatch"; }
  Traits traits() const override { return {.view = true}; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {type_}; }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] = record<Rebatch>(pass.inputs[0].type(), pass.output_gradients);
  }

 private:
  ValueType type_;
};

/// A loss that needs no kernel. It is a view of its first input, and gives its second input the
/// third for a gradient.
class GivenGradient final : public Intrinsic {
 public:
  std::string describe() const override { return "given gradient"; }
  Traits traits() const override { return {.view = true}; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override {
    return {tally_type()};
  }
  void backward(Backward& pass) const override { pass.input_gradients[1] = pass.inputs[2]; }
};

/// Numbers that the operand's type holds exactly.
Array draw(const Operand& operand, const Shape& shape, const Random& random) {
  std::int64_t element = 0;
  const Array drawn = Array::generate(shape, [&](const Position& at) -> double {
    if (operand.values) return operand.values->at(at);
    const double number = operand.low + (operand.high - operand.low) * random.uniform(element++);
    if (operand.dtype == DType::u8) return number > 0;
    const double grid = operand.dtype == DType::i32 ? 1 : operand.grid;
    return grid > 0 ? std::floor(number / grid) * grid : number;
  });
  return Array(drawn.to_tensor(operand.dtype));
}

class LayerRunner final : private PlanCollectives {
 public:
  LayerRunner(const LayerCase& layer, Device& device)
      : layer_(layer), device_(device), stream_(device.make_stream()) {}

  LayerRun run() {
    RecordOptions options = layer_.options.on(device_);
    if (layer_.options.offers) options.offers = layer_.options.offers;
    program_ = build_program(Model([&](Graph& graph) { record_case(graph); }),
                             layer_.training ? Mode::training : Mode::prediction, options);
    draw_variables();
    execute();
    list_kernels();
    return run_;
  }

 private:
  // There is one rank.
  void gradients_ready(std::size_t /*count*/, Stream& /*stream*/) override {}
  void all_reduce(double* /*values*/, std::int64_t /*count*/, Stream& /*stream*/) override {}
  void poll() override {}

  Random random_for(const std::string& name) const { return {layer_.seed, Purpose::named(name)}; }

  Value declare(Graph& graph, const std::string& name, const Operand& operand) {
    const Shape& shape = operand.shape;
    const Shape whole = operand.shared ? shape : shape.prepend(layer_.batch);
    const Array& values = given_[name] = draw(operand, whole, random_for(name));
    const bool learns = operand.dtype == DType::f32 && operand.differentiable;
    if (operand.shared) {
      return learns ? graph.parameter(name, shape)
                    : nn::constant(graph, values.to_tensor(operand.dtype));
    }
    const Value x = learns && layer_.batch > 0 ? record<Rebatch>(ValueType{DType::f32, shape},
                                                                 {graph.parameter(name, whole)})
                                               : graph.input(name, shape, operand.dtype);
    return operand.image && shape.rank() >= 2 ? in_layout(x, Layout::image) : x;
  }

  void record_case(Graph& graph) {
    Values operands;
    for (const Operand& operand : layer_.operands) {
      operands.push_back(declare(graph, std::to_string(operands.size()), operand));
    }
    run_.arguments = {given_, first_example};
    const Value result = in_layout(layer_.record(operands), Layout::plain);
    run_.type = result.type();
    // These lists keep a value of any type to the end.
    Program& program = GraphInternals::program_of(graph);
    (layer_.training ? program.statistics : program.outputs)
        .push_back({result_name, GraphInternals::id_of(graph, result)});
    if (layer_.training) graph.minimize(loss_of(result));
  }

  Value loss_of(Value result) {
    if (result.type() == tally_type()) {
      run_.result_gradient = Array({2}, {loss_seed, 0});
      return result;
    }
    Graph& graph = result.graph();
    const Value anchor = declare(graph, "the loss", {.shape = {4}, .shared = true});
    const Value gradient = declare(
        graph, "the gradient",
        {.shape = result.shape(), .shared = !result.type().per_example, .differentiable = false});
    run_.result_gradient = given_.at("the gradient");
    return graph.apply(std::make_shared<GivenGradient>(), {anchor, result, gradient})[0];
  }

  void draw_variables() {
    for (const Variable& variable : program_.variables) {
      if (given_.contains(variable.name) || variable.kind == Variable::Kind::counter) continue;
      const Shape& shape = program_.types[variable.value].shape;
      const Random random = random_for(variable.name);
      Array& values = given_[variable.name];
      if (const auto named = layer_.variables.find(variable.name);
          named != layer_.variables.end()) {
        values = draw(named->second, shape, random);
      } else if (variable.kind == Variable::Kind::parameter) {
        values = draw({}, shape, random);
      } else {
        Tensor initial(DType::f32, shape);
        if (variable.options.init) variable.options.init(initial.values<float>(), random);
        values = Array(initial);
      }
      run_.arguments.by_name[variable.name] = values;
    }
  }

  /// Memory full of NaNs, so that a kernel that reads what nothing wrote is found out.
  std::byte* allocate(std::size_t bytes) {
    std::byte* const data = memory_.emplace_back(device_.allocate(bytes)).data();
    upload(data, std::vector(bytes, std::byte{0xFF}));
    return data;
  }

  void upload(void* to, std::span<const std::byte> bytes) {
    if (!bytes.empty()) stream_->copy(to, bytes.data(), bytes.size());
    stream_->synchronize();
  }

  Array download(const Plan& plan, ValueId value) {
    const TensorType type = program_.types[value].in_batch(layer_.batch);
    Tensor tensor(type.dtype, type.shape);
    if (type.bytes() > 0)
      stream_->copy(tensor.bytes().data(), plan.address_of(value), type.bytes());
    stream_->synchronize();
    return Array(tensor);
  }

  /// What a trainer keeps outside the workspace.
  FixedAddresses pin() {
    std::vector<ValueId> values{program_.step_settings};
    for (const LossTerm& loss : program_.losses) values.push_back(loss.seed);
    for (const Variable& variable : program_.variables) values.push_back(variable.value);
    if (layer_.training) std::ranges::copy(program_.results(), std::back_inserter(values));
    FixedAddresses fixed;
    for (const ValueId value : values) {
      const std::size_t bytes = program_.types[value].in_batch(layer_.batch).bytes();
      fixed[value] = allocate(std::max<std::size_t>(bytes, 1));
    }
    return fixed;
  }

  void fill(const Plan& plan) {
    const auto set = [&](ValueId value, const Array& numbers) {
      upload(plan.address_of(value), numbers.to_tensor(program_.types[value].dtype).bytes());
    };
    set(program_.step_settings, Array::zeros(record_type<StepSettings>().shape));
    set(program_.example_ids, Array::generate({layer_.batch}, [](const Position& at) {
          return static_cast<double>(first_example + at[0]);
        }));
    for (const LossTerm& loss : program_.losses) set(loss.seed, loss_seed);
    for (const auto& input : program_.inputs) set(input.value, given_.at(input.name));
    for (const Variable& variable : program_.variables) set(variable.value, given_[variable.name]);
  }

  void execute() {
    Plan plan(program_, layer_.batch, device_, pin());
    plan.bind(allocate(plan.workspace_bytes()));
    fill(plan);
    plan.run(*stream_, *this);

    for (const auto* list : {&program_.outputs, &program_.statistics}) {
      for (const NamedValue& kept : *list) {
        (kept.name == result_name ? run_.result : run_.statistics.by_name[kept.name]) =
            download(plan, kept.value);
      }
    }
    if (!layer_.training) return;
    for (const Variable& variable : program_.variables) {
      if (variable.kind != Variable::Kind::parameter || variable.frozen) continue;
      if (!run_.arguments.by_name.contains(variable.name)) continue;
      const auto gradient = std::ranges::find(program_.gradients, variable.name, &NamedValue::name);
      run_.gradients.by_name[variable.name] =
          gradient == program_.gradients.end() ? Array::zeros(program_.types[variable.value].shape)
                                               : download(plan, gradient->value);
    }
  }

  void list_kernels() {
    for (std::size_t index = 0; index < program_.nodes.size(); ++index) {
      const Operation& operation = *program_.nodes[index].operation;
      if (dynamic_cast<const Intrinsic*>(&operation) != nullptr) continue;
      (!layer_.training || index < program_.forward_nodes ? run_.forward : run_.backward)
          .push_back(operation.describe());
    }
  }

  const LayerCase& layer_;
  Device& device_;
  std::unique_ptr<Stream> stream_;
  std::vector<Buffer> memory_;
  Program program_;
  /// The numbers of every input and variable.
  std::map<std::string, Array> given_;
  LayerRun run_;
};

}  // namespace

const Array& Arrays::operator[](const std::string& name) const {
  const auto found = by_name.find(name);
  if (found == by_name.end()) fail("there is no operand or variable \"{}\"", name);
  return found->second;
}

LayerRun run_layer(const LayerCase& layer, Device& device) {
  return LayerRunner(layer, device).run();
}

}  // namespace lockstep::test
