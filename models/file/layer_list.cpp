#include "models/file/layer_list.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include <fmt/core.h>

#include "core/text.hpp"
#include "models/file/network.hpp"

namespace lockstep::models {
namespace {

constexpr std::size_t longest_name = 100;
constexpr std::int64_t byte_vocabulary = 256;

/// The file, or one copy of a block. Its layers see only each other, and its input.
struct Scope {
  /// What the names in it begin with, such as "h.0.".
  std::string prefix;
  std::size_t input = 0;
};

std::vector<std::string> names_of(std::span<const LayerType> types) {
  std::vector<std::string> names;
  for (const LayerType& type : types) names.emplace_back(type.name);
  return names;
}

/// Without one, its position, as in PyTorch's Sequential.
std::string read_name(Table& table, std::size_t position) {
  std::string name = table.text("name").value_or(std::to_string(position));
  const bool plain = std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  });
  if (!plain || name.empty() || name.size() > longest_name || name == "input") {
    table.place("name").refuse(
        fmt::format("a layer cannot be called \"{:.60}\".\nA name has 1 to {} ASCII letters, "
                    "digits, dots, dashes "
                    "and underscores, and is not \"input\".",
                    name, longest_name));
  }
  return name;
}

class Reader {
 public:
  Reader(const Tokens& tokens, const Place& top, Traits& traits)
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
    /// The layer that it stands for: of a block, the last.
    std::size_t layer;
    std::int64_t line;
  };

  std::size_t last() const { return network_.layers.size() - 1; }

  void read_list(const std::vector<Table>& tables, const Scope& scope) {
    for (std::size_t position = 0; position < tables.size(); ++position) {
      Table table = tables[position];
      const std::optional<std::size_t> type = table.choice("type", type_names_);
      if (!type)
        table.place().refuse("the layer has no type.\nGive it one, as in type = \"relu\".");
      const std::string name = scope.prefix + read_name(table, position);
      std::vector<std::size_t> inputs;
      for (const std::string& input : table.texts("input")) {
        inputs.push_back(look_up(input, scope, table.place("input")));
      }
      if (inputs.empty()) inputs.push_back(position == 0 ? scope.input : last());
      if (*type < layer_types().size()) {
        read_layer(table, layer_types()[*type], {.name = name, .inputs = inputs}, scope);
      } else {
        check_count(table, "block", inputs.size(), {1, 1});
        read_block(table, name, inputs[0]);
      }
      define(name, table.place("name"));
    }
  }

  void read_layer(Table& table, const LayerType& type, Layer layer, const Scope& scope) {
    layer.place = table.place();
    layer.type = type.name;
    if (std::ssize(network_.layers) > most_layers) {
      layer.place.refuse(fmt::format(
          "the model has more than {} layers, counting each copy of a block", most_layers));
    }
    const Layer* const owner = type.ties ? read_tie(table, type, scope) : nullptr;
    layer.variables = owner != nullptr ? owner->variables : layer.name;
    const Reading reading{table, traits_, network_.tokens,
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
      if (numbered) define(copy, table.place("name"));
    }
  }

  const Layer* read_tie(Table& table, const LayerType& type, const Scope& scope) const {
    const std::optional<std::string> name = table.text("tied_to");
    if (!name) return nullptr;
    const Place place = table.place("tied_to");
    const Layer& owner = network_.layers[look_up(*name, scope, place)];
    const bool is_layer = owner.name == scope.prefix + *name;
    if (!is_layer ||
        (owner.type != type.name && (type.name != "linear" || owner.type != "embedding"))) {
      place.refuse(fmt::format(
          "a {} layer cannot share the variables of \"{}\".\nTie it to a layer of its own type, "
          "or a linear layer to an embedding.",
          type.name, *name));
    }
    return &owner;
  }

  static void check_count(const Table& table, std::string_view type, std::size_t count,
                          Bounds allowed) {
    const auto found = static_cast<std::int64_t>(count);
    if (found >= allowed.least && found <= allowed.most) return;
    table.place("input").refuse(fmt::format(
        "{} takes {}, and has {}.\n{}", type,
        allowed.most == 1 ? "1 input" : fmt::format("{} to {} inputs", allowed.least, allowed.most),
        count,
        allowed.most == 1 ? "Join them first, with add or concatenate."
                          : "Name them, as in inputs = [\"conv2\", \"input\"]."));
  }

  void define(const std::string& name, const Place& place) {
    const auto [earlier, is_new] = names_.emplace(name, Named{last(), place.line});
    if (is_new) return;
    place.refuse(fmt::format(
        "the layer on line {} is called \"{}\" too.\nRename one. To share weights, use tied_to.",
        earlier->second.line, name));
  }

  std::size_t look_up(const std::string& name, const Scope& scope, const Place& place) const {
    if (name == "input") return scope.input;
    if (const auto found = names_.find(scope.prefix + name); found != names_.end()) {
      return found->second.layer;
    }
    std::vector<std::string> visible{"input"};
    for (const auto& [known, named] : names_) {
      if (known.starts_with(scope.prefix)) visible.push_back(known.substr(scope.prefix.size()));
    }
    const auto meant = name.size() <= longest_name ? closest(name, visible) : std::nullopt;
    place.refuse(fmt::format(
        "no earlier layer{} is called \"{:.60}\".\nA layer can name only those above it{}.",
        scope.prefix.empty() ? "" : " of this block", name,
        meant ? fmt::format(", such as \"{}\"", *meant) : ", and \"input\""));
  }

  void check_all_used() const {
    std::vector<bool> used(network_.layers.size());
    for (const Layer& layer : network_.layers) {
      for (const std::size_t input : layer.inputs) used[input] = true;
    }
    for (std::size_t index = 1; index < last(); ++index) {
      if (used[index]) continue;
      const Layer& layer = network_.layers[index];
      layer.place.refuse(fmt::format(
          "nothing uses the output of the {} layer \"{}\".\nMake it the input of a later layer, "
          "or remove it.",
          layer.type, layer.name));
    }
  }

  Network network_;
  Traits& traits_;
  std::map<std::string, Named> names_;
  /// Those of layer_types(), and then "block".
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
    top.place().refuse(
        "the file describes no model.\nList [[layer]] tables, or name a family, as in "
        "family = \"resnet20\".");
  }
  Traits traits;
  Network network = Reader(tokens, top.place(), traits).read(top.tables("layer"));
  return {.signature = signature,
          .make = std::bind_front(make_model, std::move(network)),
          .traits = std::move(traits)};
}

}  // namespace lockstep::models
