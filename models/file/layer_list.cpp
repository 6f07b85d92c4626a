// A model file of [[layer]] tables. `Reader` expands its blocks, looks up the names of inputs and
// ties weights. `make_model` records the layers in a graph, with errors that name the layer and its
// line.
#include <algorithm>
#include <cctype>
#include <map>

#include <fmt/core.h>

#include <lockstep/core/error.hpp>
#include <lockstep/core/spelling.hpp>
#include <lockstep/graph/graph.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "models/file/architecture.hpp"

namespace lockstep::models {
namespace {

struct Layer {
  std::string name;
  Location location;
  std::string_view type;
  /// The prefix of its parameters' names. That is its own name, unless it is tied to another layer.
  std::string parameters;
  /// Indices of earlier layers.
  std::vector<std::size_t> inputs;
  Recorder record;
  /// Empty if the layer has no activation.
  std::string_view activation;
  Recorder activate;
};

/// A file's layers, with each block expanded and each name looked up.
struct Network {
  Tokens tokens;
  /// The first stands for the example, and the last gives the output.
  std::vector<Layer> layers;
};

/// The limit on one layer's output for one example.
constexpr std::int64_t most_elements = std::int64_t{1} << 31;

Value apply(const Layer& layer, const LayerCall& call) {
  const Value y = layer.record(call);
  if (y.shape().elements() > most_elements) {
    reject("the output is {}, and the limit is {} values an example", to_string(y.shape()),
           most_elements);
  }
  return layer.activate ? layer.activate({call.name, {y}, call.task}) : y;
}

Value record(const Layer& layer, const Network& network, const std::vector<Value>& values,
             const Task& task) {
  LayerCall call{layer.parameters, {}, task};
  for (const std::size_t input : layer.inputs) call.inputs.push_back(values[input]);
  try {
    return apply(layer, call);
  } catch (const InputError& error) {
    std::string given;
    for (const std::size_t input : layer.inputs) {
      given += fmt::format("{}{} from \"{}\"", given.empty() ? "" : " and ",
                           to_string(values[input].shape()), network.layers[input].name);
    }
    layer.location.refuse("{}\nThe {} layer \"{}\" is given {}.", error.what(), layer.type,
                          layer.name, given);
  }
}

void check_output(const Network& network, const Shape& found, const Shape& input,
                  const Task& task) {
  const Layer& last = network.layers.back();
  const std::int64_t classes = task.classes.value_or(found.elements());
  const Shape expected = network.tokens.context ? input.append(classes) : Shape{classes};
  // Only cross-entropy gives the last axis a meaning.
  const bool fits =
      task.objective.loss == Loss::cross_entropy ? found == expected : found.elements() == classes;
  if (!fits) {
    const bool flat = found.rank() == expected.rank();
    last.location.refuse(
        "the last layer gives {}, and the loss needs {}.\nEnd with {}a linear layer with units = "
        "\"classes\".",
        to_string(found), to_string(expected),
        flat || network.tokens.context ? "" : "flatten or a pool, and then ");
  }
}

void check_task(const Network& network, const Task& task) {
  const Layer& last = network.layers.back();
  if (task.objective.loss != Loss::mse &&
      (last.type == "sigmoid" || last.activation == "sigmoid")) {
    last.location.refuse("the loss takes logits, not probabilities.\nLeave the last sigmoid out.");
  }
  if (task.dropout.value_or(0) > 0 &&
      std::ranges::count(network.layers, "dropout", &Layer::type) == 0) {
    reject("a dropout probability was given, and {} has no dropout layer.\nAdd one to the file.",
           last.location.file);
  }
}

Model make_model(const Network& network, const Task& task) {
  if (!task.input) {
    network.layers.front().location.refuse(
        "the shape of an example is not known.\nState it at the top, as in input = [1, 28, 28].");
  }
  check_task(network, task);
  return Model([network, task, input = *task.input](Graph& graph) {
    std::vector values{
        graph.input("input", input, network.tokens.are_input() ? DType::i32 : DType::f32)};
    for (const Layer& layer : std::span(network.layers).subspan(1)) {
      values.push_back(record(layer, network, values, task));
    }
    check_output(network, values.back().shape(), input, task);
    add_objective(values.back(), task.objective);
  });
}

constexpr std::size_t longest_name = 100;
constexpr std::int64_t byte_vocabulary = 256;

/// The whole file, or one copy of a block. Its layers can name only each other and the scope's
/// input.
struct Scope {
  /// The prefix of its layers' names, such as "h.0.".
  std::string prefix;
  std::size_t input = 0;
};

std::vector<std::string> names_of(std::span<const LayerType> types) {
  std::vector<std::string> names;
  for (const LayerType& type : types) names.emplace_back(type.name);
  return names;
}

/// A layer without a name is named by its position, as in PyTorch's Sequential.
std::string read_name(Table& table, std::size_t position) {
  std::string name = table.text("name").value_or(std::to_string(position));
  const bool plain = std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  });
  if (!plain || name.empty() || name.size() > longest_name || name == "input") {
    table.location("name").refuse(
        "a layer cannot be called \"{:.60}\".\nA name has 1 to {} ASCII letters, digits, dots, "
        "dashes and underscores, and is not \"input\".",
        name, longest_name);
  }
  return name;
}

class Reader {
 public:
  Reader(const Tokens& tokens, const Location& top, Traits& traits)
      : network_{tokens, {{"input", top}}}, traits_(traits) {
    type_names_.emplace_back("block");
  }

  Network read(const std::vector<Table>& tables) && {
    read_list(tables, {});
    check_all_used();
    return std::move(network_);
  }

 private:
  struct Named {
    /// The layer that the name stands for. A block's name stands for its last layer.
    std::size_t layer;
    std::int64_t line;
  };

  std::size_t last() const { return network_.layers.size() - 1; }

  void read_list(const std::vector<Table>& tables, const Scope& scope) {
    for (std::size_t position = 0; position < tables.size(); ++position) {
      Table table = tables[position];
      const std::optional<std::size_t> type = table.choice("type", type_names_);
      if (!type)
        table.location().refuse("the layer has no type.\nGive it one, as in type = \"relu\".");
      const std::string name = scope.prefix + read_name(table, position);
      std::vector<std::size_t> inputs;
      for (const std::string& input : table.texts("input")) {
        inputs.push_back(look_up(input, scope, table.location("input")));
      }
      if (inputs.empty()) inputs.push_back(position == 0 ? scope.input : last());
      if (*type < layer_types().size()) {
        read_layer(table, layer_types()[*type], {.name = name, .inputs = inputs}, scope);
      } else {
        check_count(table, "block", inputs.size(), {1, 1});
        read_block(table, name, inputs[0]);
      }
      define(name, table.location("name"));
    }
  }

  void read_layer(Table& table, const LayerType& type, Layer layer, const Scope& scope) {
    layer.location = table.location();
    layer.type = type.name;
    if (std::ssize(network_.layers) > most_layers) {
      layer.location.refuse("the model has more than {} layers, counting each copy of a block",
                            most_layers);
    }
    const Layer* const owner = type.ties ? read_tie(table, type, scope) : nullptr;
    layer.parameters = owner != nullptr ? owner->parameters : layer.name;
    const LayerSpec reading{table, traits_, network_.tokens,
                            owner != nullptr && owner->type == "embedding"};
    layer.record = type.read(reading);
    if (const auto index = table.choice("activation", activation_names_)) {
      layer.activation = activations()[*index].name;
      layer.activate = activations()[*index].read(reading);
    }
    for (const std::string& name : activation_names_) {
      if (name == layer.type || name == layer.activation)
        traits_["activation"].insert('"' + name + '"');
    }
    table.finish();
    check_count(table, type.name, layer.inputs.size(), type.inputs);
    network_.layers.push_back(std::move(layer));
  }

  void read_block(Table& table, const std::string& name, std::size_t input) {
    const bool numbered = table.has("repeat") || table.has("first");
    const std::int64_t copies = table.integer("repeat", {1, most_layers}, 1);
    const std::int64_t first = table.integer("first", {0, most_layers}, 0);
    const std::vector<Table> tables = table.tables("layer");
    table.finish();
    for (std::int64_t number = first; number < first + copies; ++number) {
      const std::string copy = numbered ? fmt::format("{}.{}", name, number) : name;
      read_list(tables, {copy + ".", number == first ? input : last()});
      if (numbered) define(copy, table.location("name"));
    }
  }

  const Layer* read_tie(Table& table, const LayerType& type, const Scope& scope) const {
    const std::optional<std::string> name = table.text("tied_to");
    if (!name) return nullptr;
    const Location location = table.location("tied_to");
    const Layer& owner = network_.layers[look_up(*name, scope, location)];
    const bool is_layer = owner.name == scope.prefix + *name;
    if (!is_layer ||
        (owner.type != type.name && (type.name != "linear" || owner.type != "embedding"))) {
      location.refuse(
          "a {} layer cannot share the variables of \"{}\".\nTie it to a layer of its own type, or "
          "a linear layer to an embedding.",
          type.name, *name);
    }
    return &owner;
  }

  static void check_count(const Table& table, std::string_view type, std::size_t count,
                          Bounds allowed) {
    const auto found = static_cast<std::int64_t>(count);
    if (found >= allowed.least && found <= allowed.most) return;
    table.location("input").refuse(
        "{} takes {}, and has {}.\n{}", type,
        allowed.most == 1 ? "1 input" : fmt::format("{} to {} inputs", allowed.least, allowed.most),
        count,
        allowed.most == 1 ? "Join them first, with add or concatenate."
                          : "Name them, as in inputs = [\"conv2\", \"input\"].");
  }

  void define(const std::string& name, const Location& location) {
    const auto [earlier, is_new] = names_.emplace(name, Named{last(), location.line});
    if (is_new) return;
    location.refuse(
        "the layer on line {} is called \"{}\" too.\nRename one. To share weights, use tied_to.",
        earlier->second.line, name);
  }

  std::size_t look_up(const std::string& name, const Scope& scope, const Location& location) const {
    if (name == "input") return scope.input;
    if (const auto found = names_.find(scope.prefix + name); found != names_.end()) {
      return found->second.layer;
    }
    std::vector<std::string> visible{"input"};
    for (const auto& [known, named] : names_) {
      if (known.starts_with(scope.prefix)) visible.push_back(known.substr(scope.prefix.size()));
    }
    const auto meant = name.size() <= longest_name ? closest(name, visible) : std::nullopt;
    location.refuse(
        "no earlier layer{} is called \"{:.60}\".\nA layer can name only those above it{}.",
        scope.prefix.empty() ? "" : " of this block", name,
        meant ? fmt::format(", such as \"{}\"", *meant) : ", and \"input\"");
  }

  void check_all_used() const {
    std::vector<bool> used(network_.layers.size());
    for (const Layer& layer : network_.layers) {
      for (const std::size_t input : layer.inputs) used[input] = true;
    }
    for (std::size_t index = 1; index < last(); ++index) {
      if (used[index]) continue;
      const Layer& layer = network_.layers[index];
      layer.location.refuse(
          "nothing uses the output of the {} layer \"{}\".\nMake it the input of a later layer, or "
          "remove it.",
          layer.type, layer.name);
    }
  }

  Network network_;
  Traits& traits_;
  std::map<std::string, Named> names_;
  /// The names of layer_types(), followed by "block".
  std::vector<std::string> type_names_ = names_of(layer_types());
  std::vector<std::string> activation_names_ = names_of(activations());
};

}  // namespace

Architecture::Impl read_layer_list(Table& top) {
  Signature signature{.language_model = top.flag("language_model", false)};
  Tokens tokens;
  if (signature.language_model) {
    tokens.context = top.integer("context", any_size);
    signature.classes = byte_vocabulary;
  } else if (top.has("vocabulary")) {
    tokens.vocabulary = top.integer("vocabulary", any_size);
  }
  signature.read(top);
  const bool has_layers = top.has("layer");
  top.finish();
  if (!has_layers) {
    top.location().refuse(
        "the file describes no model.\nList [[layer]] tables, or name a family, as in family = "
        "\"resnet20\".");
  }
  Traits traits;
  Network network = Reader(tokens, top.location(), traits).read(top.tables("layer"));
  return {.signature = signature,
          .make = std::bind_front(make_model, std::move(network)),
          .traits = std::move(traits)};
}

}  // namespace lockstep::models
