// Reductions, running sums, the softmax and the products.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include <fmt/ranges.h>

#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Group = std::vector<double>;

double total(const Group& x) {
  return std::accumulate(x.begin(), x.end(), 0.0);
}

double average(const Group& x) {
  return total(x) / static_cast<double>(x.size());
}

double variance(const Group& x) {
  Group squares;
  const double centre = average(x);
  for (const double value : x) squares.push_back((value - centre) * (value - centre));
  return average(squares);
}

double log_sum_exp(const Group& x) {
  const double most = std::ranges::max(x);
  double sum = 0;
  for (const double value : x) sum += std::exp(value - most);
  return most + std::log(sum);
}

struct Reducer {
  const char* name;
  Value (*record)(Value, const nn::Axes&, bool);
  double (*reference)(const Group&);
};

const std::vector<Reducer> reducers{
    {"sum", nn::sum, total},
    {"mean", nn::mean, average},
    {"var", [](Value x, const nn::Axes& axes, bool keep) { return nn::var(x, axes, keep, 0); },
     variance},
    {"amax", nn::amax, [](const Group& x) { return std::ranges::max(x); }},
    {"amin", nn::amin, [](const Group& x) { return std::ranges::min(x); }},
    {"logsumexp", nn::logsumexp, log_sum_exp},
    {"any",
     [](Value x, const nn::Axes& axes, bool keep) -> Value { return nn::any(x, axes, keep); },
     [](const Group& x) { return std::ranges::count(x, 0) < std::ssize(x) ? 1.0 : 0.0; }},
    {"all",
     [](Value x, const nn::Axes& axes, bool keep) -> Value { return nn::all(x, axes, keep); },
     [](const Group& x) { return std::ranges::count(x, 0) == 0 ? 1.0 : 0.0; }}};

Operand operand_of_any_type(Choices& choose) {
  Operand operand = choose.operand(choose.shape(choose.between(1, 4)));
  operand.dtype = choose.one_of({DType::f32, DType::f32, DType::f32, DType::i32, DType::u8});
  operand.low = -3;
  operand.high = 3;
  return operand;
}

Shape without(const Shape& shape, const std::vector<int>& axes) {
  Shape rest;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) + std::ranges::count(axes, axis - shape.rank()) > 0)
      continue;
    rest = rest.append(shape[axis]);
  }
  return rest;
}

/// Sums the products over every assignment of the letters.
Array contraction(const Array& a, const Array& b, const std::array<std::string, 3>& letters) {
  std::map<char, std::int64_t> sizes;
  for (int side = 0; side < 2; ++side) {
    for (int axis = 0; const char letter : letters[side]) {
      sizes[letter] = std::max(sizes[letter], (side == 0 ? a : b).shape[axis++]);
    }
  }
  std::string all;
  Shape space;
  for (const auto& [letter, size] : sizes) {
    all += letter;
    space = space.append(size);
  }
  Shape shape;
  for (const char letter : letters[2]) shape = shape.append(sizes.at(letter));
  Array result = Array::zeros(shape);
  for_each_position(space, [&](const Position& at) {
    std::array<Position, 3> places;
    for (int term = 0; term < 3; ++term) {
      for (const char letter : letters[term]) places[term].push_back(at[all.find(letter)]);
    }
    result.at(places[2]) += a.at(places[0]) * b.at(places[1]);
  });
  return result;
}

}  // namespace

TEST_CASE("Reductions match their formulas over any axes", "[reductions]") {
  for (std::uint64_t seed = 0; seed < 12 * reducers.size(); ++seed) {
    const Reducer& reducer = reducers[seed % reducers.size()];
    Choices choose(seed);
    const Operand operand = operand_of_any_type(choose);
    const int rank = operand.shape.rank();
    std::vector<int> axes = choose.permutation(rank);
    axes.resize(choose.between(1, rank));
    for (int& axis : axes) axis -= choose.flip() ? rank : 0;
    const bool keep = choose.flip();
    INFO(fmt::format("{} over {}", reducer.name, axes));
    check_layer({.operands = {operand},
                 .record = [&](const Values& x) { return reducer.record(x[0], axes, keep); },
                 .reference =
                     [&](const Arrays& x) {
                       const Array kept = reduce_over(x[0], axes, reducer.reference);
                       return keep ? kept : kept.reshaped(without(x[0].shape, axes));
                     },
                 .seed = seed});
  }
  check_layer({.operands = {{.shape = {2, 3}}},
               .record =
                   [](const Values& x) {
                     return nn::var(x[0], {0, 1}) * nn::sum(x[0]) + nn::mean(x[0]);
                   },
               .reference =
                   [](const Arrays& x) {
                     const Group& all = x[0].values;
                     return Array(variance(all) * 6 / 5 * total(all) + average(all));
                   }});
}

TEST_CASE("The first extreme has the index, and equal ones share the gradient", "[reductions]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Choices choose(seed);
    Operand operand = operand_of_any_type(choose);
    operand.grid = 1;
    const int axis = choose.axis_of(operand.shape);
    const bool largest = choose.flip();
    const auto index_of = [&](const Group& x) {
      const auto extreme = largest ? std::ranges::max_element(x) : std::ranges::min_element(x);
      return static_cast<double>(extreme - x.begin());
    };
    check_layer(
        {.operands = {operand},
         .record =
             [&](const Values& x) { return (largest ? nn::argmax : nn::argmin)(x[0], axis, true); },
         .reference = [&](const Arrays& x) { return reduce_over(x[0], {axis}, index_of); },
         .seed = seed});
  }
  const LayerRun run =
      check_layer({.operands = {{.shape = {3}, .values = Array({3}, {2, 1, 2})}},
                   .record = [](const Values& x) { return nn::amax(x[0], 0, true); },
                   .reference = [](const Arrays&) { return Array({1}, {2}); },
                   .smooth = false});
  check_close(run.gradients[0], run.result_gradient * Array({3}, {0.5, 0, 0.5}));
}

TEST_CASE("Running sums and the softmax match their formulas along any axis", "[reductions]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Choices choose(seed);
    const Operand operand = operand_of_any_type(choose);
    const int axis = choose.axis_of(operand.shape);
    CAPTURE(axis);
    const auto check = [&](Value (*record)(Value, int), const auto& reference) {
      check_layer({.operands = {operand},
                   .record = [&](const Values& x) { return record(x[0], axis); },
                   .reference = [&](const Arrays& x) { return reference(x[0]); },
                   .seed = seed});
    };
    const auto logarithms = [&](const Array& x) { return x - reduce_over(x, {axis}, log_sum_exp); };
    check(nn::log_softmax, logarithms);
    check(nn::softmax, [&](const Array& x) {
      return each(logarithms(x), [](double a) { return std::exp(a); });
    });
    check(nn::cumsum, [&](const Array& x) {
      return Array::generate(x.shape, [&](Position at) {
        double sum = 0;
        for (auto& index = at[(axis + at.size()) % at.size()]; index >= 0; --index) sum += x.at(at);
        return sum;
      });
    });
  }
}

TEST_CASE("The softmax takes huge and masked scores", "[reductions]") {
  constexpr double masked = -std::numeric_limits<double>::infinity();
  const Operand scores{.shape = {4}, .values = Array({4}, {1000, masked, 999, -1000})};
  check_layer({.operands = {scores},
               .record = [](const Values& x) { return nn::softmax(x[0]); },
               .reference =
                   [](const Arrays& x) {
                     const Array weights = each(x[0] - 1000, [](double a) { return std::exp(a); });
                     return weights / sum_of(weights);
                   }});
  check_layer({.operands = {{.shape = {2, 2}, .values = Array({2, 1}, {masked, 1000})}},
               .record = [](const Values& x) { return nn::logsumexp(x[0], 1); },
               .reference =
                   [](const Arrays&) {
                     return Array({2}, {masked, 1000 + std::log(2)});
                   },
               .training = false});
}

TEST_CASE("matmul broadcasts its stacks, and takes vectors", "[reductions]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Choices choose(seed);
    const Shape stack = choose.shape(choose.between(0, 2), 3);
    const Shape sizes = choose.shape(3, 5);
    std::vector<Operand> operands;
    std::array<std::string, 3> letters;
    for (int side = 0; side < 2; ++side) {
      const bool is_vector = choose.between(0, 4) == 0;
      const Shape own = choose.broadcasting_to(stack);
      operands.push_back(choose.operand(
          is_vector ? Shape{sizes[1]} : own.append(sizes[side]).append(sizes[side + 1])));
      const std::string leading = std::string("ab").substr(2 - own.rank());
      letters[side] = is_vector ? "j" : leading + (side == 0 ? "ij" : "jk");
    }
    for (const char letter : std::string("abik")) {
      if ((letters[0] + letters[1]).find(letter) != std::string::npos) letters[2] += letter;
    }
    check_layer({.operands = operands,
                 .record = [](const Values& x) { return nn::matmul(x[0], x[1]); },
                 .reference = [&](const Arrays& x) { return contraction(x[0], x[1], letters); },
                 .seed = seed});
  }
}

TEST_CASE("einsum takes any equation of two operands", "[reductions]") {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Choices choose(seed);
    const Shape sizes = choose.shape(5, 3);
    std::vector<Operand> operands;
    std::array<std::string, 3> letters;
    for (int side = 0; side < 2; ++side) {
      std::vector<int> axes = choose.permutation(5);
      axes.resize(choose.between(0, 4));
      Shape shape;
      for (const int axis : axes) {
        letters[side] += static_cast<char>('a' + axis);
        shape = shape.append(choose.between(0, 7) == 0 ? 1 : sizes[axis]);
      }
      operands.push_back(choose.operand(shape));
    }
    for (const int axis : choose.permutation(5)) {
      const auto letter = static_cast<char>('a' + axis);
      const bool occurs = (letters[0] + letters[1]).find(letter) != std::string::npos;
      if (occurs && choose.between(0, 2) > 0) letters[2] += letter;
    }
    const std::string equation = letters[0] + "," + letters[1] + "->" + letters[2];
    INFO(equation);
    check_layer({.operands = operands,
                 .record = [&](const Values& x) { return nn::einsum(equation, x[0], x[1]); },
                 .reference = [&](const Arrays& x) { return contraction(x[0], x[1], letters); },
                 .seed = seed});
  }
  for (const char* equation : {"...ij, ...kj -> ...ik", "...ij,...kj"}) {
    check_layer({.operands = {{.shape = {2, 3, 4, 5}}, {.shape = {3, 2, 5}}},
                 .record = [&](const Values& x) { return nn::einsum(equation, x[0], x[1]); },
                 .reference =
                     [](const Arrays& x) {
                       return contraction(x[0], x[1], {"abij", "bkj", "abik"});
                     }});
  }
}

}  // namespace lockstep::test
