// Reads a model file of [[layer]] tables. It expands the blocks, looks up the names of inputs and
// ties weights.
#include <algorithm>
#include <cctype>
#include <functional>
#include <map>

#include <fmt/core.h>

#include <lockstep/core/spelling.hpp>

#include "models/file/architecture.hpp"
#include "models/file/network.hpp"

namespace lockstep::models {
namespace {

constexpr std::size_t longest_name = 100;
constexpr std::int64_t byte_vocabulary = 256;

/// The whole file, or one copy of a block. Its layers can name each other and the scope's input. A
/// name that begins with a slash is looked up in the whole file.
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

void check_name(const std::string& name, std::string_view kind, const Location& location) {
  const bool plain = std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  });
  if (!plain || name.empty() || name.size() > longest_name || name == "input") {
    location.refuse(
        "{} cannot be called \"{:.60}\".\nA name has 1 to {} ASCII letters, digits, dots, "
        "dashes and underscores, and is not \"input\".",
        kind, name, longest_name);
  }
}

/// A layer without a name is named by its position, as in PyTorch's Sequential.
std::string read_name(Table& table, std::size_t position) {
  std::string name = table.text("name").value_or(std::to_string(position));
  check_name(name, "a layer", table.location("name"));
  return name;
}

/// What the first layer that needs certain axes takes, on the way from an input.
Takes first_reader(const std::vector<Layer>& layers, std::size_t input) {
  std::size_t at = input;
  for (std::size_t index = input + 1; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    if (layer.inputs.empty() || layer.inputs[0] != at) continue;
    if (!layer.takes.passes_on) return layer.takes;
    at = index;
  }
  return {};
}

class Reader {
 public:
  /// The network has its inputs, and no layers yet.
  Reader(Network network, Traits& traits) : network_(std::move(network)), traits_(traits) {
    type_names_.emplace_back("block");
    for (const StatedInput& input : network_.inputs) {
      // The first input goes by "input" in any case.
      if (input.name != "input" || !network_.layers.empty()) {
        check_name(input.name, "an input", input.location);
      }
      network_.layers.push_back({.name = input.name,
                                 .location = input.location,
                                 .type = "input",
                                 .origin = network_.layers.size()});
      if (input.name != "input") define(input.name, input.location);
    }
  }

  Network read(const std::vector<Table>& tables) && {
    read_list(tables, {});
    check_all_used();
    for (std::size_t index = 0; index < network_.inputs.size(); ++index) {
      network_.inputs[index].reader = first_reader(network_.layers, index);
    }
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
    layer.takes = type.takes;
    layer.has_parameters = type.ties;
    layer.origin = network_.layers[layer.inputs[0]].origin;
    if (std::ssize(network_.layers) - std::ssize(network_.inputs) >= most_layers) {
      layer.location.refuse("the model has more than {} layers, counting each copy of a block",
                            most_layers);
    }
    const Layer* const owner = type.ties ? read_tie(table, type, scope) : nullptr;
    layer.parameters = owner != nullptr ? owner->parameters : layer.name;
    const auto link = [&](std::string_view key) -> Link {
      const std::optional<std::string> name = table.text(key);
      if (!name) return std::nullopt;
      layer.links.push_back(look_up(*name, scope, table.location(key)));
      if (key != "like" && key != "hidden" && key != "cell")
        layer.masks.push_back(layer.links.back());
      return layer.links.size() - 1;
    };
    const LayerSpec reading{table,
                            traits_,
                            network_.context,
                            network_.inputs[layer.origin],
                            link,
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
    layer.drops = type.name == "dropout" || table.has("dropout");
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
    const bool is_layer =
        owner.name == (name->starts_with('/') ? name->substr(1) : scope.prefix + *name);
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
    if (name.starts_with('/') && name.rfind('/') == 0) return look_up(name.substr(1), {}, location);
    if (name == "input") return scope.input;
    if (const auto found = names_.find(scope.prefix + name); found != names_.end()) {
      return found->second.layer;
    }
    if (names_.contains(name)) {
      location.refuse(
          "no earlier layer of this block is called \"{0}\".\nFor the one outside the block, write "
          "\"/{0}\".",
          name);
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
      for (const std::size_t link : layer.links) used[link] = true;
    }
    for (std::size_t index = 0; index < last(); ++index) {
      if (used[index]) continue;
      const Layer& layer = network_.layers[index];
      layer.location.refuse(
          "nothing uses the {} \"{}\".\nMake it the input of a later layer, or remove it.",
          layer.record ? fmt::format("output of the {} layer", layer.type) : "input", layer.name);
    }
  }

  Network network_;
  Traits& traits_;
  std::map<std::string, Named> names_;
  /// The names of layer_types(), followed by "block".
  std::vector<std::string> type_names_ = names_of(layer_types());
  std::vector<std::string> activation_names_ = names_of(activations());
};

/// Reads the keys above the first layer that describe the inputs.
Network read_network_inputs(Table& top, Signature& signature) {
  if (signature.language_model) {
    signature.read_input(top);
    return {top.integer("context", any_size), {{.location = top.location(), .ids = true}}};
  }
  if (names_inputs(top)) {
    Network network{.inputs = read_inputs(top)};
    signature.input = network.inputs[0].shape;
    if (top.has("vocabulary")) {
      top.location("vocabulary")
          .refuse(
              "with named inputs, each has its own vocabulary.\nWrite it as in inputs = [{{ name = "
              "\"tokens\", vocabulary = 100 }}].");
    }
    return network;
  }
  signature.read_input(top);
  StatedInput input{
      .location = top.location("input"), .shape = signature.input, .ids = top.has("vocabulary")};
  if (input.ids) input.vocabulary = top.integer("vocabulary", any_size);
  return {.inputs = {input}};
}

/// For each layer, whether a mask, a length or positions are computed from it without parameters.
/// Scaling it would change what those mean.
std::vector<bool> sources_of_masks(const Network& network) {
  std::vector<bool> is_source(network.layers.size());
  for (std::size_t index = network.layers.size(); index-- > 0;) {
    const Layer& layer = network.layers[index];
    for (const std::size_t mask : layer.masks) is_source[mask] = true;
    if (!is_source[index] || layer.has_parameters) continue;
    for (const std::size_t input : layer.inputs) is_source[input] = true;
  }
  return is_source;
}

}  // namespace

Architecture::Impl read_layer_list(Table& top) {
  Architecture::Impl impl{.signature = {.language_model = top.flag("language_model", false)}};
  const bool named = !impl.signature.language_model && names_inputs(top);
  Network network = read_network_inputs(top, impl.signature);
  for (const StatedInput& input : network.inputs) {
    if (named) impl.input_names.push_back(input.name);
    impl.takes_ids.push_back(input.ids);
  }
  if (impl.signature.language_model) impl.signature.classes = byte_vocabulary;
  impl.signature.read_classes(top);
  const bool has_layers = top.has("layer");
  top.finish();
  if (!has_layers) {
    top.location().refuse(
        "the file describes no model.\nList [[layer]] tables, or name a family, as in family = "
        "\"resnet20\".");
  }
  network = Reader(std::move(network), impl.traits).read(top.tables("layer"));
  const std::vector<bool> unscaled = sources_of_masks(network);
  for (std::size_t input = 0; input < network.inputs.size(); ++input) {
    if (unscaled[input]) impl.takes_ids[input] = true;
  }
  const Takes& first = network.inputs[0].reader;
  if (first.channels && first.rank > 0) impl.grid_axes = first.rank - 1;
  impl.make = std::bind_front(make_model, std::move(network));
  return impl;
}

}  // namespace lockstep::models
