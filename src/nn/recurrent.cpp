// LSTM and GRU, unrolled over their steps. A step's values are rows [1, width], so that one split
// and one concatenation serve all steps, and the cost is linear in their number.
#include <span>
#include <string>
#include <vector>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

/// The hidden state, and after it an LSTM's cell.
using CellState = std::vector<Value>;

/// A kind of recurrent layer.
struct Cell {
  std::int64_t gates;
  /// The next state, from the projections of the input and of the hidden state.
  CellState (*step)(Value from_input, Value from_hidden, const CellState& state);
};

CellState lstm_step(Value from_input, Value from_hidden, const CellState& state) {
  // The gates are those of the input, of forgetting, of the cell and of the output.
  const std::vector<Value> gates = chunk(from_input + from_hidden, 4, 1);
  const Value kept = sigmoid(gates[1]) * state[1];
  const Value input = sigmoid(gates[0]);
  const Value cell = kept + input * tanh(gates[2]);
  const Value output = sigmoid(gates[3]);
  return {output * tanh(cell), cell};
}

CellState gru_step(Value from_input, Value from_hidden, const CellState& state) {
  const std::vector<Value> input = chunk(from_input, 3, 1);
  const std::vector<Value> hidden = chunk(from_hidden, 3, 1);
  const Value reset = sigmoid(input[0] + hidden[0]);
  const Value update = sigmoid(input[1] + hidden[1]);
  const Value candidate = tanh(input[2] + reset * hidden[2]);
  return {candidate + update * (state[0] - candidate)};
}

constexpr Cell lstm_cell{4, lstm_step};
constexpr Cell gru_cell{3, gru_step};

struct RecurrentWeight {
  std::string name;
  Shape shape;
};

/// The parameters of all directions of all layers, in PyTorch's order.
std::vector<RecurrentWeight> list_weights(const Cell& cell, Value x,
                                          const RecurrentOptions& options) {
  const std::int64_t rows = cell.gates * options.units;
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  std::vector<RecurrentWeight> all;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      const std::string tail = fmt::format("_l{}{}", layer, direction == 1 ? "_reverse" : "");
      all.push_back(
          {"weight_ih" + tail, {rows, layer == 0 ? x.shape()[1] : directions * options.units}});
      all.push_back({"weight_hh" + tail, {rows, options.units}});
      if (!options.bias) continue;
      all.push_back({"bias_ih" + tail, {rows}});
      all.push_back({"bias_hh" + tail, {rows}});
    }
  }
  return all;
}

/// Runs one direction of one layer from `state`, which it leaves as the final state. Returns the
/// hidden state of each step.
Value run_direction(const Cell& cell, Value x, std::span<const Value> weights, bool reverse,
                    const RecurrentOptions& options, CellState& state) {
  const auto project = [&](Value input, std::size_t index) {
    return linear(input, weights[index], options.bias ? weights[2 + index] : Value());
  };
  const std::int64_t steps = x.shape()[0];
  const std::vector<Value> inputs = chunk(project(x, 0), steps, 0);
  std::vector<Value> outputs(steps);
  for (std::int64_t done = 0; done < steps; ++done) {
    const std::int64_t step = reverse ? steps - 1 - done : done;
    const CellState next = cell.step(inputs[step], project(state[0], 1), state);
    for (std::size_t part = 0; part < state.size(); ++part) {
      state[part] =
          options.length ? where(options.length > step, next[part], state[part]) : next[part];
    }
    outputs[step] = state[0];
  }
  return concatenate(outputs, 0);
}

void check_recurrent(std::string_view name, Value x, const RecurrentOptions& options) {
  require_floats(name, x.type());
  if (x.shape().rank() != 2) {
    reject("{}: expected [steps, width], found {}{}", name, to_string(x.shape()), origins_of({x}));
  }
  if (options.units < 1 || options.layers < 1) {
    reject("{}: expected at least 1 unit and 1 layer, found {} and {}", name, options.units,
           options.layers);
  }
  if (const Value length = options.length) {
    if (length.type().dtype != DType::i32 || length.shape().rank() > 1 ||
        length.shape().elements() != 1) {
      reject("{}: expected one i32 as the length, found {}{}", name, to_string(length.type()),
             origins_of({length}));
    }
    x.graph().limit(length, {0, x.shape()[0] + 1});
  }
}

/// The initial state of each direction of each layer. A part that is not given starts as zeros.
std::vector<CellState> initial_states(std::string_view name, Graph& graph,
                                      const std::vector<Value>& parts, const Shape& shape) {
  std::vector<CellState> states(shape[0]);
  for (const Value given : parts) {
    const Value part = given ? given : zeros(graph, {DType::f32, shape});
    require_floats(name, part.type());
    if (part.shape() != shape) {
      reject(
          "{}: expected an initial state of {}, which is [layers * directions, units], found {}{}",
          name, to_string(shape), to_string(part.shape()), origins_of({part}));
    }
    for (auto state = states.begin(); const Value row : chunk(part, shape[0], 0)) {
      (state++)->push_back(row);
    }
  }
  return states;
}

std::vector<Value> declare_weights(std::string_view name, const Cell& cell, Value x,
                                   const RecurrentOptions& options) {
  check_recurrent(name, x, options);
  std::vector<Value> weights;
  for (const auto& [kind, shape] : list_weights(cell, x, options)) {
    weights.push_back(
        x.graph().parameter(member(name, kind), shape,
                            {.init = init::fan_in(options.units), .decays = shape.rank() == 2}));
  }
  return weights;
}

void check_weights(std::string_view name, Value x, const std::vector<Value>& weights,
                   const std::vector<RecurrentWeight>& expected) {
  if (weights.size() != expected.size()) {
    reject("{}: expected {} weights and biases, found {}", name, expected.size(), weights.size());
  }
  for (std::size_t index = 0; index < weights.size(); ++index) {
    require_operand(name, expected[index].name, weights[index], expected[index].shape, x);
  }
}

RecurrentResult recurrent(std::string_view name, const Cell& cell, Value x,
                          const std::vector<Value>& weights, const std::vector<Value>& initial,
                          const RecurrentOptions& options) {
  check_recurrent(name, x, options);
  check_weights(name, x, weights, list_weights(cell, x, options));
  const std::size_t each = options.bias ? 4 : 2;
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  std::vector<CellState> states =
      initial_states(name, x.graph(), initial, {options.layers * directions, options.units});
  const auto without_padding = [&](Value rows) {
    if (!options.length) return rows;
    return where(unsqueeze(arange(x.graph(), rows.shape()[0]), 1) < options.length, rows, 0);
  };

  // A NaN in the padding would otherwise reach the gradients.
  x = without_padding(x);
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    if (layer > 0 && options.dropout != 0) {
      x = dropout(fmt::format("{}.dropout_l{}", name, layer - 1), x, options.dropout);
    }
    std::vector<Value> outputs;
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      const auto index = static_cast<std::size_t>(layer * directions + direction);
      outputs.push_back(run_direction(cell, x, std::span(weights).subspan(index * each, each),
                                      direction == 1, options, states[index]));
    }
    x = concatenate(outputs, 1);
  }

  const auto final_state = [&](std::size_t part) {
    std::vector<Value> rows;
    for (const CellState& state : states) rows.push_back(state[part]);
    return concatenate(rows, 0);
  };
  return {without_padding(x), final_state(0), initial.size() > 1 ? final_state(1) : Value()};
}

}  // namespace

RecurrentResult lstm(std::string_view name, Value x, const RecurrentOptions& options) {
  return lstm(name, x, declare_weights(name, lstm_cell, x, options), options);
}

RecurrentResult gru(std::string_view name, Value x, const RecurrentOptions& options) {
  return gru(name, x, declare_weights(name, gru_cell, x, options), options);
}

RecurrentResult lstm(std::string_view name, Value x, const std::vector<Value>& weights,
                     const RecurrentOptions& options) {
  return recurrent(name, lstm_cell, x, weights, {options.hidden, options.cell}, options);
}

RecurrentResult gru(std::string_view name, Value x, const std::vector<Value>& weights,
                    const RecurrentOptions& options) {
  if (options.cell) reject("{}: a GRU has no cell, so leave `RecurrentOptions::cell` out", name);
  return recurrent(name, gru_cell, x, weights, {options.hidden}, options);
}

}  // namespace lockstep::nn
