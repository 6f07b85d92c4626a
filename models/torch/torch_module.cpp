// Checks that an exported module can be trained, and gives the interpreter its inputs and its
// state.
#include <algorithm>

#include <lockstep/models/torch_module.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "models/torch/interpreter.hpp"
#include "models/torch/package.hpp"
#include "models/torch/signature.hpp"

namespace lockstep::models {
namespace pt2 {
namespace {

using Role = Placeholder::Kind;

/// The numbers in the type that a value has for them.
Tensor as_values(const Tensor& stored, const TensorMeta& meta) {
  return meta.is_boolean ? stored
                         : stored.to(is_floating(stored.dtype()) ? DType::f32 : DType::i32);
}

bool is_variable(const Package& package, const Placeholder& one) {
  return (one.kind == Role::parameter || one.kind == Role::buffer) &&
         package.shape(one.name).elements() > 0;
}

/// The variables of the graph, which are the same in training and in evaluation.
class State {
 public:
  State(Graph& graph, const std::shared_ptr<const Package>& package) {
    std::map<std::string, Value> by_identity;
    for (const Placeholder& one : package->program().placeholders) {
      if (!is_variable(*package, one)) continue;
      Value& value = by_identity[package->identity(one.name)];
      if (value) {
        graph.alias(one.name, value);
      } else {
        value = declare(graph, package, one);
      }
      values_[one.name] = value;
    }
  }

  /// No value if there is no such variable.
  Value find(const std::string& name) const {
    return values_.contains(name) ? values_.at(name) : Value();
  }

 private:
  static Value declare(Graph& graph, const std::shared_ptr<const Package>& package,
                       const Placeholder& one) {
    const TensorMeta& meta = package->payload(one.name).meta;
    if (one.kind == Role::buffer || !is_floating(meta.dtype.value_or(DType::f32))) {
      const Tensor values = package->read(one.name);
      return graph.buffer(one.name, one.name.ends_with(batch_counter) ? values.to(DType::i64)
                                                                      : as_values(values, meta));
    }
    const auto init = [package, name = one.name](std::span<float> values, const Random&) {
      const Tensor stored = package->read(name);
      convert(stored.bytes().data(), stored.dtype(), values.data(), DType::f32, std::ssize(values));
    };
    const Shape shape = package->shape(one.name);
    // As in the built-in layers, biases and the weights of norms do not decay.
    return graph.parameter(
        one.name, shape, {.init = init, .decays = shape.rank() > 1, .trains = meta.requires_grad});
  }

  std::map<std::string, Value> values_;
};

/// One recording of a package's graph.
class Recording {
 public:
  Recording(Graph& graph, const Package& package, bool switches_flags)
      : package_(package),
        scope_{graph, package.program().graph, sizes_, variables_, switches_flags} {}

  void set_inputs(const std::vector<Value>& values) {
    const std::vector<const Placeholder*> inputs = inputs_in(package_);
    for (const Placeholder* input : inputs) {
      sizes_.set_batch_symbol(symbol_of(meta_in(package_, input->tensor).sizes.at(0)).value_or(""));
    }
    for (std::size_t index = 0; index < inputs.size(); ++index)
      set_input(*inputs[index], values.at(index));
  }

  void set_state(const State& state) {
    for (const Placeholder& one : package_.program().placeholders) {
      if (one.kind == Role::input) continue;
      const Traced& tensor =
          by_identity_.try_emplace(package_.identity(one.name), traced(one, state)).first->second;
      scope_.tensors.emplace(one.tensor, tensor);
      variables_.emplace(&tensor.storage(), one.name);
    }
  }

  std::vector<Value> run(const std::vector<std::string>& names) {
    Interpreter interpreter;
    interpreter.run(scope_);
    refuse_updates(interpreter);
    std::vector<Traced> results;
    for (const std::string& name : names) {
      const auto& outputs = package_.program().outputs;
      const auto output = std::ranges::find(outputs, name, &Output::name);
      if (output == outputs.end() || !scope_.tensors.contains(output->tensor)) {
        reject("{} has no output \"{}\"", package_.name(), name);
      }
      results.push_back(scope_.tensors.at(output->tensor));
    }
    interpreter.require_supported(package_.name(), results);
    std::vector<Value> values;
    for (const Traced& result : results) {
      if (!result.batch) {
        reject("{}: the model's output has no batch axis.\nReturn a result for each example.",
               package_.name());
      }
      const Traced first = result.moved(result.batch->axis, 0);
      values.push_back(nn::expand_batch(first.read(first.example_shape())));
    }
    return values;
  }

 private:
  void set_input(const Placeholder& input, Value value) {
    const TensorMeta& meta = meta_in(package_, input.tensor);
    const Shape shape = value.shape();
    bool fits = shape.rank() + 1 == std::ssize(meta.sizes);
    for (int axis = 0; fits && axis < shape.rank(); ++axis)
      fits = bind(meta.sizes[axis + 1], shape[axis]);
    if (!fits) {
      reject(
          "{}: the model takes {} as {}, and an example is {}.\nExport it from examples of that "
          "shape.",
          package_.name(), to_string(describe_input(package_, input, "train").shape), input.name,
          to_string(shape));
    }
    Traced tensor(nn::cast(value, TensorType(meta, sizes_).dtype), dims_of(shape.prepend(1)));
    tensor.batch = BatchAxis{};
    scope_.tensors.emplace(input.tensor, tensor);
  }

  /// Returns whether an axis of the file can have this size.
  bool bind(const Argument& stated, std::int64_t size) {
    const std::optional<std::string> symbol = symbol_of(stated);
    if (!symbol) return stated.integer == size;
    const auto& ranges = package_.program().ranges;
    const SymbolRange range = ranges.contains(*symbol) ? ranges.at(*symbol) : SymbolRange{};
    return size >= range.least.value_or(1) && size <= range.most.value_or(size) &&
           sizes_.set(*symbol, size);
  }

  Traced traced(const Placeholder& one, const State& state) const {
    const Shape shape = package_.shape(one.name);
    if (shape.elements() == 0) return {{}, dims_of(shape)};
    if (one.kind == Role::constant) {
      const Tensor values = as_values(package_.read(one.name), package_.payload(one.name).meta);
      return {nn::constant(scope_.graph, values), dims_of(shape)};
    }
    const Value value = state.find(one.name);
    if (!value || value.shape() != shape) {
      reject(
          "{} has a {:.200} of {}, and the model for training has none.\nExport the same module in "
          "both modes.",
          package_.name(), one.name, to_string(shape));
    }
    return {value, dims_of(shape)};
  }

  /// A decomposed graph returns the new values of its buffers.
  void refuse_updates(Interpreter& interpreter) const {
    for (const auto& [buffer, tensor] : package_.program().updates) {
      for (const FxNode& node : scope_.fx.nodes) {
        if (std::ranges::count(node.results, tensor) == 0 || buffer.ends_with(batch_counter) ||
            operation_of(node) == "_native_batch_norm_legit_functional") {
          continue;
        }
        interpreter.refuse_change(node, buffer);
      }
    }
  }

  const Package& package_;
  Sizes sizes_;
  /// It keeps the keys of `variables_` alive, even if the file uses a tensor's name again.
  std::map<std::string, Traced> by_identity_;
  std::map<const Storage*, std::string> variables_;
  Scope scope_;
};

}  // namespace
}  // namespace pt2

class TorchModule::Impl {
 public:
  Impl(std::filesystem::path first, std::filesystem::path second)
      : path(std::move(first)),
        evaluation_path(std::move(second)),
        training(std::make_shared<pt2::Package>(path)),
        inputs(inputs_of(*training, "train")) {
    if (evaluation_path.empty()) {
      require_switchable();
    } else {
      evaluation = std::make_unique<pt2::Package>(evaluation_path);
      require_evaluation();
    }
  }

  /// With a second file, the user has said that the first is for training.
  void require_training_mode() const {
    const pt2::Modes modes(training->program().graph);
    if (evaluation || modes.trains || !modes.evaluates) return;
    reject(
        "{} was exported in evaluation mode, so its dropout and batch norm would not train.\n"
        "Export it with\n{}",
        training->name(), pt2::export_line("train"));
  }

  std::filesystem::path path;
  std::filesystem::path evaluation_path;
  std::shared_ptr<const pt2::Package> training;
  std::unique_ptr<const pt2::Package> evaluation;
  std::vector<Input> inputs;

 private:
  static std::vector<Input> inputs_of(const pt2::Package& package, std::string_view mode) {
    std::vector<Input> described;
    for (const pt2::Placeholder* input : pt2::inputs_in(package)) {
      described.push_back(pt2::describe_input(package, *input, mode));
    }
    if (described.empty()) reject("{}: the model takes no tensor", package.name());
    return described;
  }

  void require_switchable() const {
    const pt2::Modes modes(training->program().graph);
    if (modes.random == nullptr) return;
    reject(
        "{} draws random numbers with {}{}{}, and does not show whether evaluation does too.\n"
        "Give `TorchModule::evaluation_path`, a second file from\n{}",
        training->name(), operation_of(*modes.random), modes.random->module.empty() ? "" : " in ",
        modes.random->module, pt2::export_line("eval"));
  }

  void require_evaluation() const {
    const pt2::Modes modes(evaluation->program().graph);
    if (modes.trains && !modes.evaluates) {
      reject(
          "{} was exported in training mode, and is to serve for evaluation.\nGive F.dropout "
          "training=self.training, and export it with\n{}",
          evaluation->name(), pt2::export_line("eval"));
    }
    const auto same = [](const Input& a, const Input& b) {
      return a.name == b.name && a.dtype == b.dtype;
    };
    if (!std::ranges::equal(inputs, inputs_of(*evaluation, "eval"), same)) {
      reject("{} and {} take different inputs.\nExport both from the same arguments.",
             training->name(), evaluation->name());
    }
  }
};

TorchModule::TorchModule(const std::filesystem::path& path,
                         const std::filesystem::path& evaluation_path)
    : impl_(std::make_shared<const Impl>(path, evaluation_path)) {}

const std::filesystem::path& TorchModule::path() const {
  return impl_->path;
}

const std::filesystem::path& TorchModule::evaluation_path() const {
  return impl_->evaluation_path;
}

std::uint64_t TorchModule::fingerprint() const {
  return fingerprint_of(*impl_->training) +
         (impl_->evaluation ? 3 * fingerprint_of(*impl_->evaluation) : 0);
}

TensorMap TorchModule::state_dict() const {
  TensorMap state;
  for (const pt2::Placeholder& one : impl_->training->program().placeholders) {
    if (pt2::is_variable(*impl_->training, one)) state[one.name] = impl_->training->read(one.name);
  }
  return state;
}

const std::vector<Input>& TorchModule::inputs() const {
  return impl_->inputs;
}

std::vector<Value> TorchModule::declare_inputs(Graph& graph) const {
  std::vector<Value> values;
  for (const Input& input : inputs())
    values.push_back(graph.input(input.name, input.shape, input.dtype));
  return values;
}

std::vector<std::string> TorchModule::output_names() const {
  std::vector<std::string> names;
  for (const pt2::Output& output : impl_->training->program().outputs) names.push_back(output.name);
  return names;
}

Shape TorchModule::output_shape() const {
  return sample_shape(*impl_->training, main_output(*impl_->training));
}

bool TorchModule::has_classes_last(const Shape& logits, const Shape& labels) const {
  const int rank = logits.rank();
  if (rank == 0 || squeezed(logits.slice(0, rank - 1)) != squeezed(labels)) return false;
  const bool fits_first = logits[0] > 1 && squeezed(logits.slice(1, rank)) == squeezed(labels);
  return !fits_first || rank == 1 || !ends_with_convolution(*impl_->training);
}

Value TorchModule::forward(Graph& graph, const std::vector<Value>& inputs) const {
  return forward(graph, inputs, {main_output(*impl_->training).name})[0];
}

std::vector<Value> TorchModule::forward(Graph& graph, const std::vector<Value>& inputs,
                                        const std::vector<std::string>& outputs) const {
  if (inputs.size() != impl_->inputs.size()) {
    std::vector<std::string> names;
    for (const Input& input : impl_->inputs) names.push_back(input.name);
    reject("{}: the model takes {} ({}), and is given {}", impl_->training->name(),
           plural(std::ssize(names), "input"), format_list(names), inputs.size());
  }
  if (graph.training()) impl_->require_training_mode();
  const bool has_own_file = !graph.training() && impl_->evaluation;
  pt2::Recording recording(graph, has_own_file ? *impl_->evaluation : *impl_->training,
                           !graph.training() && !has_own_file);
  recording.set_inputs(inputs);
  recording.set_state(pt2::State(graph, impl_->training));
  return recording.run(outputs);
}

std::vector<std::string> TorchModule::operations() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : pt2::all_rules()) names.push_back(name);
  return names;
}

}  // namespace lockstep::models
