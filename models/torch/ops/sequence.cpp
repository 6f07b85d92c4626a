// Attention and recurrent layers.
#include <algorithm>

#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

/// All axes before the tokens count as heads: those of batch × windows too.
Dims heads_of(const Dims& sizes) {
  if (sizes.size() < 2) reject("has shapes that do not fit each other");
  return {sizes.begin(), sizes.end() - 2};
}

/// Turns [heads..., tokens, depth] into [tokens, heads × depth], which is usually how it is stored.
Value token_rows(Call& call, const Traced& x, Dims heads, bool is_grouped) {
  x.along(-1);
  x.along(-2);
  if (is_grouped && !heads.empty()) heads.back() = x.size(-3);
  const Shape shape{x.size(-2), elements_of(heads) * x.size(-1)};
  heads.insert(heads.end(), {x.size(-2), x.size(-1)});
  return call.read(x.expanded(heads).moved(-2, 0), shape);
}

Value attention_mask(Call& call, Dims heads) {
  Traced mask = call.tensor("attn_mask");
  const std::int64_t queries = mask.rank() < 2 ? 1 : mask.size(mask.along(-2));
  const std::int64_t keys = mask.size(mask.along(-1));
  if (elements_of(mask.sizes()) == queries * keys) return call.read(mask, {queries, keys});
  const Shape shape{elements_of(heads), queries, keys};
  heads.insert(heads.end(), {queries, keys});
  return call.read(mask.expanded(heads), shape);
}

Traced attend(Call& call) {
  Dims sizes = call.result().sizes;
  const Dims heads = heads_of(sizes);
  const bool is_grouped = call.flag("enable_gqa");
  // The probability is all that tells training from evaluation here.
  const double dropout = call.number("dropout_p", 0);
  if (dropout > 0 && !call.graph().training() && !call.scope().switches_flags) {
    reject("has dropout in evaluation");
  }
  AttentionOptions options{.heads = elements_of(heads),
                           .causal = call.flag("is_causal"),
                           .dropout = static_cast<float>(dropout)};
  if (call.has("scale")) options.scale = static_cast<float>(call.number("scale"));
  if (call.has("attn_mask")) options.mask = attention_mask(call, heads);
  const Value queries = expand_batch(token_rows(call, call.tensor("query"), heads, false));
  const Value keys = token_rows(call, call.tensor("key"), heads, is_grouped);
  const Value values = token_rows(call, call.tensor("value"), heads, is_grouped);
  std::rotate(sizes.begin(), sizes.end() - 2, sizes.end() - 1);
  return Traced(attention(call.key(), queries, keys, values, options), sizes).moved(0, -2);
}

std::vector<Value> weights_of(Call& call) {
  std::vector<Value> weights;
  for (const Traced& weight : call.tensors("params")) weights.push_back(call.whole(weight));
  return weights;
}

/// The input of a recurrent layer, as [steps, width], and what its arguments say.
struct Recurrence {
  explicit Recurrence(Call& call) {
    if (call.has("batch_sizes")) reject("takes a packed sequence, whose shape depends on the data");
    const Traced input = call.tensor();
    const int batch_axis = call.flag("batch_first") ? 0 : 1;
    if (input.size(batch_axis) != 1) reject("takes several sequences for each example");
    x = call.read(input, {input.size(input.along(1 - batch_axis)), input.size(input.along(2))});
    std::vector<Value> states;
    for (const Traced& state : call.tensors("hx")) {
      states.push_back(call.read(state, {state.size(0), state.size(2)}));
    }
    if (states.front().shape() != states.back().shape()) reject("has a proj_size");
    const double dropout = call.number("dropout");
    options = {.units = states[0].shape()[1],
               .layers = call.integer("num_layers"),
               .bidirectional = call.flag("bidirectional"),
               .bias = call.flag("has_biases"),
               .dropout = call.trains("train") ? static_cast<float>(dropout) : 0,
               .hidden = states[0],
               .cell = states.size() > 1 ? states[1] : Value()};
  }

  Value x;
  RecurrentOptions options;
};

/// One direction of one layer of torch.nn.RNN. It returns the state after each step.
std::vector<Value> elman_steps(Value x, Value state, const Value* weights, bool has_bias,
                               bool backwards, Value (*activation)(Value)) {
  const std::int64_t steps = x.shape()[0];
  std::vector<Value> states =
      chunk(linear(x, weights[0], has_bias ? weights[2] : Value()), steps, 0);
  state = unsqueeze(state, 0);
  for (std::int64_t step = 0; step < steps; ++step) {
    Value& own = states[backwards ? steps - 1 - step : step];
    state = own = activation(own + linear(state, weights[1], has_bias ? weights[3] : Value()));
  }
  return states;
}

std::vector<Value> elman(Call& call) {
  auto [x, options] = Recurrence(call);
  const std::vector<Value> weights = weights_of(call);
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  const std::size_t each = options.bias ? 4 : 2;
  if (weights.size() != each * directions * options.layers) reject("lacks some of its weights");
  std::vector<Value> last;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    if (layer > 0) x = dropout(fmt::format("{}.{}", call.key(), layer), x, options.dropout);
    std::vector<Value> outputs;
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      const std::vector<Value> states =
          elman_steps(x, select(options.hidden, 0, std::ssize(last)), &weights[each * last.size()],
                      options.bias, direction == 1, call.name() == "rnn_tanh" ? tanh : relu);
      outputs.push_back(concatenate(states, 0));
      last.push_back(direction == 1 ? states.front() : states.back());
    }
    x = concatenate(outputs, 1);
  }
  return {x, concatenate(last, 0)};
}

/// The two products of a cell: of its input, and of its hidden state.
std::pair<Value, Value> cell_products(Call& call) {
  return {linear(call.example(call.tensor()), call.weight("w_ih"), call.weight("b_ih")),
          linear(call.example(call.tensors("hx")[0]), call.weight("w_hh"), call.weight("b_hh"))};
}

void add_cells(Rules& rules) {
  add(rules, "rnn_tanh_cell rnn_relu_cell", [](Call& call) {
    const auto [input, hidden] = cell_products(call);
    return (call.name() == "rnn_tanh_cell" ? tanh : relu)(input + hidden);
  });
  add(rules, "lstm_cell", [](Call& call) {
    const auto [input, hidden] = cell_products(call);
    const std::vector<Value> gates = chunk(input + hidden, 4, -1);
    const Value cell = sigmoid(gates[1]) * call.example(call.tensors("hx").back()) +
                       sigmoid(gates[0]) * tanh(gates[2]);
    return std::vector{sigmoid(gates[3]) * tanh(cell), cell};
  });
  add(rules, "gru_cell", [](Call& call) {
    const auto [input, hidden] = cell_products(call);
    const std::vector<Value> x = chunk(input, 3, -1);
    const std::vector<Value> h = chunk(hidden, 3, -1);
    const Value candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
    return candidate + sigmoid(x[1] + h[1]) * (call.example(call.tensor("hx")) - candidate);
  });
}

}  // namespace

void add_sequence_rules(Rules& rules) {
  add(rules, "scaled_dot_product_attention", attend);
  add(rules, "lstm", [](Call& call) {
    const auto [x, options] = Recurrence(call);
    const RecurrentResult result = lstm(call.key(), x, weights_of(call), options);
    return std::vector{result.output, result.hidden, result.cell};
  });
  add(rules, "gru", [](Call& call) {
    const auto [x, options] = Recurrence(call);
    const RecurrentResult result = gru(call.key(), x, weights_of(call), options);
    return std::vector{result.output, result.hidden};
  });
  add(rules, "rnn_tanh rnn_relu", elman);
  add_cells(rules);
}

}  // namespace lockstep::models::pt2
