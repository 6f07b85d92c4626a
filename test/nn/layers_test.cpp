// The norms, attention, the rotary embedding and the recurrent layers against loops in doubles.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "device/rig.hpp"
#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

bool runs(const LayerRun& run, std::string_view operation) {
  return std::ranges::any_of(
      run.forward, [&](const std::string& line) { return line.find(operation) != line.npos; });
}

void check_refused(const std::function<void(Graph&)>& record, const std::string& cause) {
  CHECK_THROWS_WITH(build_program(Model(record), Mode::prediction), mentions(cause));
}

/// A norm must leave an image as it lies in memory, or each one would cost two copies.
Value in_same_layout(Value x, Value y) {
  CHECK(y.type().layout == x.type().layout);
  return y;
}

Array over_root(const Array& x, const Array& squares, double epsilon) {
  return x / each(squares + epsilon, [](double value) { return std::sqrt(value); });
}

Array standardized(const Array& x, const std::vector<int>& axes, double epsilon) {
  const Array centered = x - mean_over(x, axes);
  return over_root(centered, mean_over(centered * centered, axes), epsilon);
}

Array as_column(const Array& x) {
  return x.reshaped({x.shape.elements(), 1});
}

/// A weight and a bias for each channel of [..., channels, positions].
Array affine(const Array& x, const Arrays& arrays) {
  return x * as_column(arrays["norm.weight"]) + as_column(arrays["norm.bias"]);
}

/// Batch norm's operand as [batch, channels, positions].
Array by_position(const Array& x) {
  return x.reshaped({x.shape[0], x.shape[1], x.shape.slice(2, x.shape.rank()).elements()});
}

/// `bias` is added to the scores [heads, queries, keys].
Array attended(const Array& q, const Array& k, const Array& v, std::int64_t heads,
               const Array& bias, std::optional<double> scale = {}) {
  const std::int64_t depth = q.shape[1] / heads;
  const std::int64_t group = q.shape[1] / k.shape[1];
  const std::int64_t value_depth = v.shape[1] * group / heads;
  Array y = Array::zeros({q.shape[0], heads * value_depth});
  for_each_position({heads, q.shape[0]}, [&](const Position& at) {
    const std::int64_t head = at[0];
    const std::int64_t query = at[1];
    std::vector<double> weights;
    double total = 0;
    for (std::int64_t key = 0; key < k.shape[0]; ++key) {
      double score = 0;
      for (std::int64_t i = 0; i < depth; ++i) {
        score += q.at({query, head * depth + i}) * k.at({key, head / group * depth + i});
      }
      score *= scale.value_or(1 / std::sqrt(depth));
      total += weights.emplace_back(std::exp(score + bias.at({head, query, key})));
    }
    for (std::int64_t key = 0; key < k.shape[0] && total > 0; ++key) {
      for (std::int64_t i = 0; i < value_depth; ++i) {
        y.at({query, head * value_depth + i}) +=
            weights[key] / total * v.at({key, head / group * value_depth + i});
      }
    }
  });
  return y;
}

Array rotated(const Array& x, const nn::RotaryOptions& options, const Array& positions) {
  const std::int64_t width = options.head_width;
  Array y = x;
  for_each_position({x.shape[0], x.shape[1] / width, width / 2}, [&](const Position& at) {
    const Position a{at[0], at[1] * width + (options.interleaved ? 2 * at[2] : at[2])};
    const Position b{at[0], a[1] + (options.interleaved ? 1 : width / 2)};
    const double angle = positions.at({at[0]}) * std::pow(options.base, -2.0 * at[2] / width);
    y.at(a) = x.at(a) * std::cos(angle) - x.at(b) * std::sin(angle);
    y.at(b) = x.at(a) * std::sin(angle) + x.at(b) * std::cos(angle);
  });
  return y;
}

/// Moves the states of one direction of one layer, which are a row of each array, by one step.
void step_cell(bool lstm, const std::vector<double>& input, const std::vector<double>& recurrent,
               double* hidden, double* cell) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const std::size_t units = input.size() / (lstm ? 4 : 3);
  for (std::size_t unit = 0; unit < units; ++unit) {
    const auto gate = [&](std::size_t index, double reset = 1) {
      return input[index * units + unit] + reset * recurrent[index * units + unit];
    };
    if (lstm) {
      cell[unit] = sigmoid(gate(1)) * cell[unit] + sigmoid(gate(0)) * std::tanh(gate(2));
      hidden[unit] = sigmoid(gate(3)) * std::tanh(cell[unit]);
    } else {
      const double update = sigmoid(gate(1));
      hidden[unit] = (1 - update) * std::tanh(gate(2, sigmoid(gate(0)))) + update * hidden[unit];
    }
  }
}

/// The output, the final hidden state and an LSTM's final cell, one after the other.
Array unrolled(bool lstm, const nn::RecurrentOptions& options, const Arrays& arrays, Array hidden,
               Array cell, std::int64_t length) {
  const std::int64_t directions = options.bidirectional ? 2 : 1;
  Array x = arrays[0];
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    Array y = Array::zeros({x.shape[0], directions * options.units});
    for_each_position({directions, length}, [&](const Position& at) {
      const auto project = [&](std::string_view kind, const double* row) {
        const auto tail = fmt::format("{}_l{}{}", kind, layer, at[0] == 1 ? "_reverse" : "");
        const Array& weight = arrays["rnn.weight_" + tail];
        std::vector<double> sums(weight.shape[0]);
        if (options.bias) sums = arrays["rnn.bias_" + tail].values;
        const std::size_t width = weight.shape[1];
        for (std::size_t i = 0; i < weight.values.size(); ++i) {
          sums[i / width] += weight.values[i] * row[i % width];
        }
        return sums;
      };
      const std::int64_t step = at[0] == 1 ? length - 1 - at[1] : at[1];
      const Position row{layer * directions + at[0], 0};
      step_cell(lstm, project("ih", &x.at({step, 0})), project("hh", &hidden.at(row)),
                &hidden.at(row), &cell.at(row));
      std::copy_n(&hidden.at(row), options.units, &y.at({step, at[0] * options.units}));
    });
    x = y;
  }
  std::vector<double> all = x.values;
  all.insert(all.end(), hidden.values.begin(), hidden.values.end());
  if (lstm) all.insert(all.end(), cell.values.begin(), cell.values.end());
  return {{std::ssize(all)}, all};
}

}  // namespace

TEST_CASE("layer_norm and rms_norm normalize the last axis", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    Choices choose(seed);
    const Operand operand{.shape = choose.shape(choose.between(0, 2)).append(choose.between(3, 9)),
                          .image = choose.flip()};
    check_layer({.operands = {operand},
                 .record = [](const Values& x) { return nn::layer_norm("norm", x[0], 0.01F); },
                 .reference =
                     [](const Arrays& x) {
                       return standardized(x[0], {-1}, 0.01) * x["norm.weight"] + x["norm.bias"];
                     },
                 .seed = seed});
    check_layer({.operands = {operand},
                 .record =
                     [](const Values& x) {
                       return in_same_layout(x[0], nn::rms_norm("norm", x[0], 0.01F));
                     },
                 .reference =
                     [](const Arrays& x) {
                       return over_root(x[0], mean_over(x[0] * x[0], {-1}), 0.01) *
                              x["norm.weight"];
                     },
                 .seed = seed});
  }
}

TEST_CASE("group_norm and instance_norm normalize groups of channels", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Choices choose(seed);
    const int axes = static_cast<int>(seed % 4);
    const std::int64_t groups = choose.between(1, 3);
    const std::int64_t members = axes == 0 ? 3 : choose.between(1, 3);
    Shape shape = choose.shape(axes, 3).prepend(groups * members);
    if (axes > 0) shape = shape.with(-1, choose.between(3, 4));
    const bool affine_too = choose.flip();
    check_layer(
        {.operands = {{.shape = shape, .image = seed >= 4}},
         .record =
             [&](const Values& x) {
               return in_same_layout(
                   x[0], members == 1 ? nn::instance_norm("norm", x[0], {0.01F, affine_too})
                                      : nn::group_norm("norm", x[0], groups, {0.01F, affine_too}));
             },
         .reference =
             [&](const Arrays& x) {
               const Array y =
                   standardized(x[0].reshaped({groups, shape.elements() / groups}), {1}, 0.01)
                       .reshaped({shape[0], shape.elements() / shape[0]});
               return (affine_too ? affine(y, x) : y).reshaped(shape);
             },
         .seed = seed});
  }
}

TEST_CASE("batch_norm takes vectors, signals, images and volumes", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Choices choose(seed);
    const bool training = seed < 8;
    check_layer(
        {.operands = {{.shape = choose.shape(1 + static_cast<int>(seed % 4), 3),
                       .image = choose.flip()}},
         .record = [](const Values& x) { return nn::batch_norm("norm", x[0], {0.01F}); },
         .reference =
             [&](const Arrays& x) {
               const Array rows = by_position(x[0]);
               const Array y = training ? standardized(rows, {0, 2}, 0.01)
                                        : over_root(rows - as_column(x["norm.running_mean"]),
                                                    as_column(x["norm.running_var"]), 0.01);
               return affine(y, x).reshaped(x[0].shape);
             },
         .whole_batch = true,
         .variables = {{"norm.running_mean", {}}, {"norm.running_var", {.low = 1, .high = 2}}},
         .training = training,
         .batch = 4,
         .seed = seed,
         .options = {.batch_norm = seed < 4 ? BatchNorm::sync : BatchNorm::local}});
  }
}

TEST_CASE("composed batch_norm tracks the kernel's statistics", "[nn][layers]") {
  for (const auto& device : devices_under_test()) {
    if (device->precision() != Precision::fp32) continue;
    // No example, one value, and a mean that is 1000 times the standard deviation are the edges.
    for (const auto& [batch, shape] : std::to_array<std::pair<std::int64_t, Shape>>(
             {{0, {2, 5}}, {1, {3}}, {1, {2, 7}}, {3, {2, 2, 3, 2}}})) {
      CAPTURE(batch, to_string(shape));
      LayerCase layer{
          .operands = {{.shape = shape, .low = 998, .high = 1002}},
          .record = [](const Values& x) { return nn::batch_norm("norm", x[0]); },
          .variables = {{"norm.running_mean", {}}, {"norm.running_var", {.low = 1, .high = 2}}},
          .batch = batch};
      const LayerRun fused = run_layer(layer, *device);
      layer.options.offers = [](const kernels::Spec&) { return false; };
      const LayerRun composed = run_layer(layer, *device);
      CHECK(runs(fused, "batch norm moments"));
      CHECK_FALSE(runs(composed, "batch norm moments"));
      for (const std::string name : {"norm.running_mean", "norm.running_var"}) {
        check_close(composed.statistics[name], fused.statistics[name]);
      }
      check_close(composed.gradients["norm.bias"], fused.gradients["norm.bias"]);
    }
  }
}

TEST_CASE("attention agrees with its definition, and is fused where it can be", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    Choices choose(seed);
    // A third of the cases suit the kernel, and a third are cross-attention.
    const bool fits = seed % 3 == 0;
    const bool cross = seed % 3 == 1;
    const std::int64_t key_heads = choose.between(1, 2);
    const std::int64_t depth = choose.between(1, 4);
    const std::int64_t queries = choose.between(1, 4);
    const std::int64_t keys = cross ? choose.between(1, 5) : queries;
    nn::AttentionOptions options{.heads = key_heads * choose.between(1, 3),
                                 .causal = choose.flip()};
    if (choose.flip()) options.scale = 0.75F;
    const bool masks = !fits && choose.flip();
    const bool adds = choose.flip();
    const bool pads = !fits && choose.flip();
    const bool documents = !fits && !cross && choose.flip();
    const Shape scores{options.heads, queries, keys};
    const LayerRun run = check_layer(
        {.operands = {{.shape = {queries, options.heads * depth}, .shared = cross && choose.flip()},
                      {.shape = {keys, key_heads * depth}},
                      {.shape = {keys, key_heads * (cross ? choose.between(1, 3) : depth)}},
                      {.shape = scores.slice(choose.between(0, 2), 3),
                       .dtype = adds ? DType::f32 : DType::u8,
                       .shared = choose.flip(),
                       .differentiable = masks},
                      {.shape = {keys}, .dtype = DType::u8},
                      {.shape = {keys}, .dtype = DType::i32, .low = 0, .high = 2}},
         .record =
             [&](const Values& x) {
               if (masks) options.mask = x[3];
               if (pads) options.key_padding = x[4];
               if (documents) options.documents = x[5];
               return nn::attention("attention", x[0], x[1], x[2], options);
             },
         .reference =
             [&](const Arrays& x) {
               const Array bias = Array::generate(scores, [&](const Position& at) {
                 const bool hidden =
                     (options.causal && at[2] > at[1]) || (masks && !adds && x[3].at(at) == 0) ||
                     (pads && x[4].at(at) != 0) || (documents && x[5].at({at[1]}) != x[5].at(at));
                 return hidden ? hidden_score : masks && adds ? x[3].at(at) : 0;
               });
               return attended(x[0], x[1], x[2], options.heads, bias, options.scale);
             },
         .seed = seed});
    if (fits) CHECK(runs(run, "attention ("));
  }
}

TEST_CASE("packed attention takes the thirds of a row", "[nn][layers]") {
  check_layer({.operands = {{.shape = {4, 18}}},
               .record = [](const Values& x) { return nn::attention(x[0], 2, false); },
               .reference =
                   [](const Arrays& x) {
                     const auto third = [&](std::int64_t index) {
                       return Array::generate({4, 6}, [&](const Position& at) {
                         return x[0].at({at[0], 6 * index + at[1]});
                       });
                     };
                     return attended(third(0), third(1), third(2), 2, 0);
                   }});
}

TEST_CASE("attention takes the thirds of one value without a copy", "[nn][layers]") {
  const auto third = [](const Array& x, std::int64_t index) {
    return Array::generate({4, 6}, [&](const Position& at) {
      return x.at({at[0], 6 * index + at[1]});
    });
  };
  const auto by_head_and_back = [](Value x) {
    return nn::reshape(nn::transpose(nn::transpose(nn::reshape(x, {4, 2, 3}), 0, 1), 0, 1), {4, 6});
  };
  for (const bool sliced : {false, true}) {
    // In another order, they are not the packed value.
    for (const std::int64_t keys : {1, 2}) {
      const LayerRun run = check_layer(
          {.operands = {{.shape = {4, 18}}},
           .record =
               [&](const Values& x) {
                 Values parts = nn::chunk(x[0], 3, 1);
                 for (std::int64_t begin = 0; Value & part : parts) {
                   part = by_head_and_back(sliced ? nn::slice(x[0], 1, {begin, begin + 6}) : part);
                   begin += 6;
                 }
                 return nn::attention("a", parts[0], parts[keys], parts[3 - keys], {.heads = 2});
               },
           .reference =
               [&](const Arrays& x) {
                 return attended(third(x[0], 0), third(x[0], keys), third(x[0], 3 - keys), 2, 0);
               }});
      CHECK(runs(run, "concatenate") == (keys == 2));
      CHECK(runs(run, "permute") == (keys == 2));
    }
  }
}

TEST_CASE("the functional forms take computed and missing parameters", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const bool weighs = (seed & 1) != 0;
    const bool shifts = (seed & 2) != 0;
    const bool shared = seed < 4;
    const Operand vector{.shape = {4}, .shared = shared};
    const auto check =
        [&](const std::function<Value(Value, Value, Value)>& layer,
            const std::function<Array(const Array&, const Array&, const Array&)>& reference) {
          check_layer({.operands = {{.shape = {4, 4}}, vector, vector},
                       .record =
                           [&](const Values& x) {
                             return layer(x[0], weighs ? x[1] * 2 : Value(),
                                          shifts ? x[2] : Value());
                           },
                       .reference =
                           [&](const Arrays& x) {
                             return reference(x[0], weighs ? x[1] * 2 : 1, shifts ? x[2] : 0);
                           },
                       .seed = seed});
        };
    check([](Value x, Value weight, Value bias) { return nn::layer_norm(x, weight, bias, 0.01F); },
          [](const Array& x, const Array& weight, const Array& bias) {
            return standardized(x, {-1}, 0.01) * weight + bias;
          });
    check(
        [](Value x, Value weight, Value bias) { return nn::group_norm(x, 4, weight, bias, 0.01F); },
        [](const Array& x, const Array& weight, const Array& bias) {
          return standardized(x, {-1}, 0.01) * as_column(weight) + as_column(bias);
        });
    check_layer({.operands = {{.shape = {3}},
                              {.shape = weighs ? Shape{3, 4} : Shape{4, 3}, .shared = shared},
                              vector},
                 .record =
                     [&](const Values& x) {
                       return nn::linear(x[0], x[1], shifts ? x[2] : Value(), weighs);
                     },
                 .reference =
                     [&](const Arrays& x) {
                       const Array y = weighs ? sum_over(x[1] * as_column(x[0]), {0})
                                              : sum_over(x[1] * x[0], {1});
                       return y.reshaped({4}) + (shifts ? x[2] : 0);
                     },
                 .seed = seed});
  }
  const LayerRun run =
      check_layer({.operands = {{.shape = {2, 3}}},
                   .record =
                       [](const Values& x) {
                         const Value mean = x[0].graph().buffer("mean", {2});
                         return nn::batch_norm(x[0], {}, {}, mean,
                                               x[0].graph().buffer("variance", {2}), {0.01F});
                       },
                   .reference =
                       [](const Arrays& x) {
                         return standardized(x[0], {0, 2}, 0.01);
                       },
                   .whole_batch = true});
  CHECK(runs(run, "batch norm moments"));
}

TEST_CASE("a query whose keys are all hidden gives zeros", "[nn][layers]") {
  const Array mask({2, 1}, {0, hidden_score});
  const LayerRun run = check_layer(
      {.operands = {{.shape = {2, 4}}, {.shape = {2, 1}, .differentiable = false, .values = mask}},
       .record =
           [](const Values& x) { return nn::attention("a", x[0], x[0], x[0], {.mask = x[1]}); },
       .reference = [](const Arrays& x) { return attended(x[0], x[0], x[0], 1, x[1]); }});
  CHECK(run.result[0][1].values == std::vector<double>(4));
}

TEST_CASE("attention drops its weights in training alone", "[nn][layers]") {
  // With the identity as the values, the result is the weights.
  const Array identity = Array::generate({4, 4}, [](const Position& at) { return at[0] == at[1]; });
  for (const bool training : {true, false}) {
    check_layer({.operands = {{.shape = {4, 4}},
                              {.shape = {4, 4}, .differentiable = false, .values = identity}},
                 .record =
                     [](const Values& x) {
                       return nn::attention("a", x[0], x[0], x[1], {.dropout = 0.25F});
                     },
                 .reference =
                     [&](const Arrays& x) {
                       const Random random(0, Purpose::named("dropout.a"), 0, x.example);
                       Array weights = attended(x[0], x[0], x[1], 1, 0);
                       for (std::int64_t element = 0; double& weight : weights.values) {
                         if (training) weight *= random.uniform(element++) < 0.25F ? 0 : 1 / 0.75;
                       }
                       return weights;
                     },
                 .training = training});
  }
}

TEST_CASE("rotary_embedding turns each pair by its position", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Choices choose(seed);
    const std::int64_t tokens = choose.between(1, 5);
    const bool placed = seed >= 4;
    nn::RotaryOptions options{.head_width = 2 * choose.between(1, 4),
                              .base = choose.one_of({100.0, 10000.0}),
                              .interleaved = seed % 2 == 1,
                              .context = placed ? 2000 : 0};
    const Array in_order = Array::generate({tokens}, [](const Position& at) { return at[0]; });
    check_layer(
        {.operands = {{.shape = {tokens, options.head_width * choose.between(1, 3)}},
                      {.shape = {tokens}, .dtype = DType::i32, .low = 0, .high = 2000}},
         .record =
             [&](const Values& x) {
               if (placed) options.positions = x[1];
               return nn::rotary_embedding(x[0], options);
             },
         .reference =
             [&](const Arrays& x) { return rotated(x[0], options, placed ? x[1] : in_order); },
         .seed = seed});
  }
}

TEST_CASE("lstm and gru agree with their equations", "[nn][layers]") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    Choices choose(seed);
    const bool lstm = (seed & 1) != 0;
    const bool padded = (seed & 2) != 0;
    const bool started = choose.flip();
    const int steps = choose.between(padded ? 2 : 1, 3);
    nn::RecurrentOptions options{.units = choose.between(1, 3),
                                 .layers = choose.between(1, 2),
                                 .bidirectional = seed >= 4,
                                 .bias = choose.between(0, 3) > 0};
    const Shape state{options.layers * (options.bidirectional ? 2 : 1), options.units};
    const Array lengths({3}, {1, 0, static_cast<double>(steps)});
    check_layer({.operands = {{.shape = {steps, choose.between(1, 4)}},
                              {.shape = state, .shared = choose.flip(), .differentiable = started},
                              {.shape = state, .differentiable = started && lstm},
                              {.dtype = DType::i32, .values = lengths}},
                 .record =
                     [&](const Values& x) {
                       if (started) options.hidden = x[1];
                       if (started && lstm) options.cell = x[2];
                       if (padded) options.length = x[3];
                       const auto [output, hidden, cell] =
                           lstm ? nn::lstm("rnn", x[0], options) : nn::gru("rnn", x[0], options);
                       Values parts{nn::flatten(output), nn::flatten(hidden)};
                       if (cell) parts.push_back(nn::flatten(cell));
                       return nn::concatenate(parts, 0);
                     },
                 .reference =
                     [&](const Arrays& x) {
                       return unrolled(lstm, options, x, x[1] * started, x[2] * started,
                                       padded ? std::lround(x[3].values[0]) : steps);
                     },
                 .seed = seed});
  }
}

TEST_CASE("a recurrent layer's memory traffic is linear in its steps", "[nn][layers]") {
  const auto elements_written = [](std::int64_t steps) {
    const Program program = build_program(
        Model([&](Graph& graph) {
          const Value y = nn::lstm("rnn", graph.input("x", {steps, 8}), {.units = 2}).output;
          graph.minimize(nn::tally(y));
        }),
        Mode::training);
    std::int64_t count = 0;
    for (const Node& node : program.nodes) {
      for (const ValueId output : node.outputs) count += program.types[output].shape.elements();
    }
    return count;
  };
  // The steps' weight gradients are added a few at a time, so the growth is not quite even.
  const std::int64_t middle = elements_written(32);
  CHECK(elements_written(48) - middle < (middle - elements_written(16)) * 21 / 20);
}

TEST_CASE("the layers refuse arguments that do not fit", "[nn][layers]") {
  const auto refuses = [](const Shape& shape, const std::string& cause, auto record) {
    check_refused([&](Graph& graph) { record(graph.input("x", shape)); }, cause);
  };
  refuses({6, 2}, "norm: 4 groups do not divide the 6 channels",
          [](Value x) { nn::group_norm("norm", x, 4); });
  refuses({6, 1, 1}, "no variance", [](Value x) { nn::instance_norm("norm", x); });
  refuses({6}, "an epsilon above 0", [](Value x) { nn::rms_norm("norm", x, 0); });
  refuses({3, 6}, "4 heads do not divide a width of 6",
          [](Value x) { nn::attention("a", x, x, x, {.heads = 4}); });
  refuses({3, 6}, "the keys [3, 4]", [](Value x) {
    nn::attention("a", x, nn::slice(x, 1, {0, 4}), x, {.heads = 3});
  });
  refuses({3, 6}, "the values [2, 6] need the 3 tokens", [](Value x) {
    nn::attention("a", x, x, nn::slice(x, 0, {0, 2}), {});
  });
  refuses({3, 6}, "are [1, 3, 3]", [](Value x) { nn::attention("a", x, x, x, {.mask = x}); });
  refuses({3, 6}, "a boolean for each key",
          [](Value x) { nn::attention("a", x, x, x, {.key_padding = nn::sum(x, 1)}); });
  refuses({3, 6}, "an even head width", [](Value x) { nn::rotary_embedding(x, {3}); });
  refuses({3, 6}, "the context is 2", [](Value x) { nn::rotary_embedding(x, {.context = 2}); });
  refuses({3}, "expected [steps, width]", [](Value x) { nn::lstm("rnn", x, {2}); });
  refuses({3, 6}, "initial state of [1, 2]",
          [](Value x) { nn::lstm("rnn", x, {.units = 2, .hidden = x}); });
  refuses({3, 6}, "expected 4 weights and biases, found 1",
          [](Value x) { nn::lstm("rnn", x, {x}, {2}); });
  refuses({3, 6}, "an input of [3, 6] needs a weight of f32 [6], found",
          [](Value x) { nn::rms_norm(x, x); });
  refuses({3, 6}, "needs a bias of f32 [3]", [](Value x) { nn::linear(x, x, x); });
  refuses({3, 6}, "no cell", [](Value x) { nn::gru("rnn", x, {.units = 2, .cell = x}); });
}

}  // namespace lockstep::test
