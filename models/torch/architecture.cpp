// A PyTorch module as the model of train_app: it is fed the data's inputs, and ends with an
// objective.
#include "models/file/architecture.hpp"

#include <algorithm>

#include <lockstep/models/torch_module.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::models {
namespace {

/// A file with this output has a loss of its own, a number for each target. Its last input is the
/// label.
constexpr const char* own_loss = "lockstep_loss";
/// Arrays arrive as f32, which holds all integers up to this.
constexpr std::int64_t largest_id = 1 << 24;

bool has_own_loss(const TorchModule& module) {
  return std::ranges::count(module.output_names(), own_loss) > 0;
}

/// The module's inputs, without a label.
std::vector<Input> inputs_of(const TorchModule& module) {
  std::vector<Input> inputs = module.inputs();
  if (has_own_loss(module) && inputs.size() > 1) inputs.pop_back();
  return inputs;
}

/// Readers add an axis of one channel where an array has none, and the module may want none.
Shape fitted_to(const Shape& stated, Shape shape) {
  if (squeezed(shape) == squeezed(stated)) return stated;
  while (shape.rank() > stated.rank() && shape[0] == 1) shape = shape.slice(1, shape.rank());
  return shape;
}

/// Declares the data's fields, and returns them in the order of the module's arguments. That is by
/// name if the names are the same, and else by position.
std::vector<Value> declare_fields(Graph& graph, const TorchModule& module, const Task& task) {
  const std::vector<Input> stated = inputs_of(module);
  std::vector<Input> fields = task.inputs.empty() ? stated : task.inputs;
  if (task.inputs.empty() && task.input) fields[0].shape = *task.input;
  std::vector<std::string> names;
  for (const Input& input : stated) names.push_back(input.name);
  if (fields.size() != stated.size()) {
    reject(
        "{} takes {} ({}), and the data has {}.\nName an array for each with "
        "`OpenOptions::input_key`.",
        module.path().string(), plural(std::ssize(names), "input"), format_list(names),
        fields.size());
  }
  const bool by_name = std::ranges::is_permutation(fields, names, {}, &Input::name);
  std::vector<Value> values(stated.size());
  for (std::size_t place = 0; place < fields.size(); ++place) {
    const Input& field = fields[place];
    const std::size_t index =
        by_name ? std::ranges::find(names, field.name) - names.begin() : place;
    const Input& input = stated[index];
    values[index] = graph.input(field.name, fitted_to(input.shape, field.shape), field.dtype);
    if (input.dtype == DType::f32) continue;
    graph.limit(values[index],
                input.ids > 0 ? Range{0, input.ids} : Range{-largest_id, largest_id + 1});
  }
  return values;
}

void record(Graph& graph, const TorchModule& module, Task task) {
  std::vector<Value> inputs = declare_fields(graph, module, task);
  if (has_own_loss(module)) {
    const Objective& given = task.objective;
    if (given.label_smoothing != 0 || !given.class_weights.empty() || given.masked) {
      reject("{} has a loss of its own.\nSmooth, weight and mask its labels in that loss.",
             module.path().string());
    }
    const Input& label = module.inputs().back();
    inputs.push_back(graph.input("label", label.shape, label.dtype));
    const std::vector<Value> outputs = module.forward(graph, inputs, {"logits", own_loss});
    graph.output("logits", outputs[0]);
    return graph.minimize(nn::tally(outputs[1]));
  }
  Value output = nn::cast(module.forward(graph, inputs), DType::f32);
  if (output.shape().rank() == 0) output = nn::unsqueeze(output, 0);
  Objective& objective = task.objective;
  if (objective.loss == Loss::cross_entropy) {
    if (objective.label_shape && module.has_classes_last(output.shape(), *objective.label_shape)) {
      objective.label_shape.reset();
    }
    if (!objective.label_shape && output.shape()[-1] < 2) {
      reject(
          "{} gives {}, which holds no two classes.\nGive `OpenOptions::unit_targets = true` for a "
          "yes or no, or `OpenOptions::targets = Targets::values`.",
          module.path().string(), to_string(output.shape()));
    }
  }
  add_objective(output, objective);
}

}  // namespace

Architecture::Architecture(const TorchModule& module, bool language_model) {
  const std::vector<Input> inputs = inputs_of(module);
  const Shape output = module.output_shape();
  Impl impl{.signature = {.language_model = language_model,
                          .classes = output.rank() > 0 ? output[-1] : 1},
            .module = std::make_shared<const TorchModule>(module)};
  if (language_model &&
      (inputs.size() != 1 || inputs[0].dtype != DType::i32 || inputs[0].shape.rank() != 1 ||
       output != inputs[0].shape.append(output.elements() / inputs[0].shape.elements()))) {
    reject(
        "{} is no language model, which takes [tokens] and gives [tokens, vocabulary].\nGive it "
        "arrays, images or a table.",
        module.path().string());
  }
  impl.signature.input = inputs[0].shape;
  for (const Input& input : inputs) {
    impl.input_names.push_back(input.name);
    impl.takes_ids.push_back(input.dtype == DType::i32);
  }
  impl.make = [module](const Task& task) {
    if (task.dropout) {
      reject("the dropout of {} cannot be changed.\nSet it in PyTorch, and export the model again.",
             module.path().string());
    }
    return Model([module, task](Graph& graph) { record(graph, module, task); });
  };
  impl_ = std::make_shared<const Impl>(std::move(impl));
}

const TorchModule* Architecture::torch_module() const {
  return impl_->module.get();
}

}  // namespace lockstep::models
