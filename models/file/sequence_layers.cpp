// The types of layer for sequences of tokens or of steps.
#include <array>
#include <limits>
#include <string>
#include <vector>

#include <fmt/format.h>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "models/file/layer_types.hpp"

namespace lockstep::models {
namespace {

/// The key `dropout`. A task's probability replaces it only where the file states one.
class InnerDropout {
 public:
  explicit InnerDropout(Table& table)
      : stated_(table.has("dropout")), probability_(table.real("dropout", 0, 1, 0)) {}

  float in(const Task& task) const { return stated_ ? task.dropout.value_or(probability_) : 0; }

 private:
  bool stated_;
  float probability_;
};

Recorder embedding(const LayerSpec& layer) {
  if (!layer.origin.ids) {
    layer.table.location().refuse(
        "an embedding takes tokens.\nSet vocabulary, or language_model, at the top of the file. "
        "With named inputs, give \"{}\" a vocabulary.",
        layer.origin.name);
  }
  const std::int64_t width = layer.table.integer("width", any_size);
  const Init init(layer.table);
  return [=, vocabulary = layer.origin.vocabulary](const LayerCall& call) {
    const std::int64_t entries = vocabulary.value_or(call.task.classes.value_or(0));
    return nn::embedding(call.name, call.x(), {entries, width, init.with(width)});
  };
}

Recorder add_positions(const LayerSpec& layer) {
  const std::int64_t positions =
      layer.table.integer("positions", any_size, layer.context.value_or(0));
  const Init init(layer.table);
  return [=](const LayerCall& call) {
    const Shape shape = call.x().shape();
    if (shape.rank() < 2) reject("{}: expected [tokens, width]", call.name);
    return nn::add_positions(call.name, call.x(), positions > 0 ? positions : shape[-2],
                             init.with(shape[-1]));
  };
}

Recorder rotary_embedding(const LayerSpec& layer) {
  Table& table = layer.table;
  const nn::RotaryOptions stated{
      .head_width = table.integer("head_width", any_size),
      .base = table.real("base", 1, 1e12F, 10000),
      .interleaved = table.flag("interleaved", false),
      .context = table.integer("context", any_size, layer.context.value_or(0))};
  const Link positions = layer.link("positions");
  return [=](const LayerCall& call) {
    nn::RotaryOptions options = stated;
    if (positions) {
      const Value given = call.linked(positions);
      options.positions =
          as_ids(given, options.context > 0 ? options.context : given.shape().elements());
    }
    return nn::rotary_embedding(call.x(), options);
  };
}

/// Data is floats, so the key says how a mask is meant, where in C++ its type does.
Value joined_masks(Value allowed, Value added) {
  if (added) added = nn::cast(added, DType::f32);
  if (!allowed) return added;
  // An additive mask of 0 and -1e9 would mean the opposite here.
  allowed.graph().limit(allowed, {0, 1 << 24});
  return added ? nn::where(allowed, added, -std::numeric_limits<float>::infinity())
               : nn::cast(allowed, DType::u8);
}

/// The queries, the keys and the values, which one input holds side by side.
std::vector<Value> attention_operands(const LayerCall& call) {
  if (call.inputs.size() == 3) return call.inputs;
  const Shape shape = call.x().shape();
  if (call.inputs.size() == 2 || shape.rank() != 2 || shape[1] % 3 != 0) {
    reject(
        "attention: expected [tokens, 3 * width], or three inputs: the queries, the keys and the "
        "values");
  }
  return nn::chunk(call.x(), 3, 1);
}

Recorder attention(const LayerSpec& layer) {
  Table& table = layer.table;
  const bool language_model = layer.context.has_value();
  nn::AttentionOptions stated{.heads = table.integer("heads", any_size),
                              .causal = table.flag("causal", language_model)};
  layer.traits["heads"].insert(fmt::to_string(stated.heads));
  if (language_model && !stated.causal) {
    table.location("causal").refuse(
        "a language model's attention must be causal, or it sees the tokens that it is to predict");
  }
  if (table.has("scale")) stated.scale = table.real("scale", 0, 1e9F);
  const InnerDropout dropout(table);
  const Link mask = layer.link("mask");
  const Link additive_mask = layer.link("additive_mask");
  const Link key_padding = layer.link("key_padding");
  const Link documents = layer.link("documents");
  return [=](const LayerCall& call) {
    nn::AttentionOptions options = stated;
    options.dropout = dropout.in(call.task);
    if (call.inputs.size() == 1 && call.links.empty() && !options.scale && options.dropout == 0) {
      return nn::attention(call.x(), options.heads, options.causal);
    }
    options.mask = joined_masks(call.linked(mask), call.linked(additive_mask));
    if (key_padding) options.key_padding = nn::cast(call.linked(key_padding), DType::u8);
    options.documents = call.linked(documents);
    const std::vector<Value> parts = attention_operands(call);
    return nn::attention(call.name, parts[0], parts[1], parts[2], options);
  };
}

using Recur = nn::RecurrentResult (*)(std::string_view, Value, const nn::RecurrentOptions&);

/// A linear layer gives a state as one row, and an array comes with an axis for one channel.
Value as_state(Value given, const Shape& shape) {
  const bool fits = given && (given.shape().rank() == 1 || given.shape() == shape.prepend(1));
  return fits ? nn::reshape(given, shape) : given;
}

Recorder read_recurrent(const LayerSpec& layer, Recur recur, bool has_cell) {
  Table& table = layer.table;
  const nn::RecurrentOptions stated{.units = table.integer("units", any_size),
                                    .layers = table.integer("layers", {1, 64}, 1),
                                    .bidirectional = table.flag("bidirectional", false),
                                    .bias = table.flag("bias", true)};
  const std::array<std::string, 2> outputs{"sequence", "last"};
  const bool last = table.choice("output", outputs) == 1U;
  if (layer.context && (stated.bidirectional || last)) {
    table.location(last ? "output" : "bidirectional")
        .refuse("a language model may not look ahead, or it sees the tokens that it is to predict");
  }
  const InnerDropout dropout(table);
  const Link length = layer.link("length");
  const Link hidden = layer.link("hidden");
  const Link cell = has_cell ? layer.link("cell") : Link();
  return [=](const LayerCall& call) {
    const std::int64_t directions = stated.bidirectional ? 2 : 1;
    const Shape state{stated.layers * directions, stated.units};
    nn::RecurrentOptions options = stated;
    options.dropout = dropout.in(call.task);
    options.hidden = as_state(call.linked(hidden), state);
    options.cell = as_state(call.linked(cell), state);
    if (length) {
      const Shape shape = call.x().shape();
      options.length = as_ids(call.linked(length), shape.rank() > 0 ? shape[0] + 1 : 1);
    }
    const nn::RecurrentResult result = recur(call.name, call.x(), options);
    if (!last) return result.output;
    return nn::flatten(nn::slice(result.hidden, 0, {state[0] - directions, state[0]}));
  };
}

Recorder lstm(const LayerSpec& layer) {
  return read_recurrent(layer, nn::lstm, true);
}

Recorder gru(const LayerSpec& layer) {
  return read_recurrent(layer, nn::gru, false);
}

constexpr Takes row_a_step{.rank = 2};

constexpr auto sequence_types = std::to_array<LayerType>({
    {.name = "embedding", .read = embedding, .ties = true},
    {.name = "add_positions", .read = add_positions, .takes = same_axes},
    {.name = "rotary_embedding", .read = rotary_embedding, .takes = same_axes},
    {.name = "attention", .read = attention, .inputs = {1, 3}, .takes = row_a_step},
    {.name = "lstm", .read = lstm, .takes = row_a_step},
    {.name = "gru", .read = gru, .takes = row_a_step},
});

}  // namespace

std::span<const LayerType> sequence_layer_types() {
  return sequence_types;
}

}  // namespace lockstep::models
