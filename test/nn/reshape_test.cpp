// The operations that rearrange, pick or add up elements.
#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/ranges.h>

#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// A random operand and one of its axes.
struct Subject {
  explicit Subject(std::uint64_t number)
      : seed(number), choose(number), operand(choose.operand(choose.shape(choose.between(1, 4)))) {
    operand.dtype = choose.one_of({DType::f32, DType::f32, DType::f32, DType::i32, DType::u8});
    operand.low = -9;
    operand.high = 9;
    axis = choose.axis_of(shape());
    place = (axis + shape().rank()) % shape().rank();
    size = shape()[axis];
  }

  const Shape& shape() const { return operand.shape; }

  /// Checks a function whose result has the elements `source(at)` of the operand.
  void check(const std::function<Value(Value)>& record, const Shape& result,
             const std::function<Position(Position)>& source) const {
    CAPTURE(axis);
    const LayerRun run = check_layer({.operands = {operand},
                                      .record = [&](const Values& x) { return record(x[0]); },
                                      .reference =
                                          [&](const Arrays& x) {
                                            return Array::generate(result, [&](const Position& at) {
                                              return x[0].at(source(at));
                                            });
                                          },
                                      .seed = seed});
    CHECK(run.type.dtype == operand.dtype);
  }

  /// The same, for a function that takes `count` of the operand's slices along the axis.
  void check_along(const std::function<Value(Value)>& record, std::int64_t count,
                   const std::function<std::int64_t(std::int64_t)>& source) const {
    check(record, shape().with(axis, count), [&](Position at) {
      at[place] = source(at[place]);
      return at;
    });
  }

  Operand indices(const Shape& sizes) {
    Operand drawn = choose.operand(sizes);
    drawn.dtype = DType::i32;
    drawn.low = 0;
    drawn.high = static_cast<double>(size);
    return drawn;
  }

  /// The operand's shape with `inserted` in place of the axis.
  Shape spliced(const Shape& inserted) const {
    Position sizes(shape().begin(), shape().end());
    sizes.insert(sizes.erase(sizes.begin() + place), inserted.begin(), inserted.end());
    return Shape(sizes);
  }

  /// The operand's position that a list of indices names for a position in `spliced`.
  Position named_by(const Array& list, Position at) const {
    const auto first = at.begin() + place;
    const auto last = first + list.shape.rank();
    const auto index = static_cast<std::int64_t>(list.at(Position(first, last)));
    at.insert(at.erase(first, last), index);
    return at;
  }

  /// The shape with some of its other axes made 1, and `count` along the axis.
  Shape thinned(std::int64_t count) {
    Shape sizes = shape();
    for (int other = 0; other < sizes.rank(); ++other) {
      if (choose.between(0, 2) == 0) sizes = sizes.with(other, 1);
    }
    return sizes.with(axis, count);
  }

  std::uint64_t seed;
  Choices choose;
  Operand operand;
  /// It may count from the end, and `place` counts from the start.
  int axis = 0;
  int place = 0;
  std::int64_t size = 0;
};

/// Where a padded axis takes its element at `index` from, or -1 for the constant.
std::int64_t padded_source(std::int64_t index, std::int64_t size, nn::PadMode mode) {
  if (index >= 0 && index < size) return index;
  if (mode == nn::PadMode::reflect) return index < 0 ? -index : 2 * size - 2 - index;
  if (mode == nn::PadMode::replicate) return index < 0 ? 0 : size - 1;
  if (mode == nn::PadMode::circular) return index < 0 ? index + size : index - size;
  return -1;
}

Array padded(const Array& x, const Position& amounts, nn::PadMode mode, double filler) {
  Shape shape = x.shape;
  const auto pairs = static_cast<int>(amounts.size() / 2);
  for (int pair = 0; pair < pairs; ++pair) {
    shape = shape.with(-1 - pair, shape[-1 - pair] + amounts[2 * pair] + amounts[2 * pair + 1]);
  }
  return Array::generate(shape, [&](Position at) {
    for (int pair = 0; pair < pairs; ++pair) {
      std::int64_t& index = at[shape.rank() - 1 - pair];
      index = padded_source(index - amounts[2 * pair], x.shape[-1 - pair], mode);
      if (index < 0) return filler;
    }
    return x.at(at);
  });
}

}  // namespace

TEST_CASE("Permutations and broadcasts move the right elements", "[reshape]") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    Subject s(seed);
    const std::vector<int> axes = s.choose.permutation(s.shape().rank());
    INFO(fmt::format("{}", axes));
    Shape permuted;
    for (const int axis : axes) permuted = permuted.append(s.shape()[axis]);
    s.check([&](Value x) { return nn::permute(x, axes); }, permuted,
            [&](const Position& at) {
              Position source = at;
              for (std::size_t index = 0; index < at.size(); ++index)
                source[axes[index]] = at[index];
              return source;
            });
    s.check([&](Value x) { return nn::transpose(x, 0, s.axis); },
            s.shape().with(0, s.size).with(s.axis, s.shape()[0]),
            [&](Position at) {
              std::swap(at[0], at[s.place]);
              return at;
            });
    Shape expanded = s.size == 1 ? s.shape().with(s.axis, 3) : s.shape();
    if (s.choose.flip()) expanded = expanded.prepend(2);
    s.check([&](Value x) { return nn::expand(x, expanded); }, expanded, std::identity());
  }
}

TEST_CASE("Reshaping keeps PyTorch's order in any layout", "[reshape]") {
  for (const bool image : {false, true}) {
    const auto check = [&](const std::function<Value(Value)>& record, const Shape& shape) {
      check_layer({.operands = {{.shape = {2, 1, 3, 4}, .image = image}},
                   .record = [&](const Values& x) { return record(x[0]); },
                   .reference = [&](const Arrays& x) { return x[0].reshaped(shape); }});
    };
    check(nn::flatten, {24});
    check([](Value x) { return nn::reshape(x, {4, -1, 2}); }, {4, 3, 2});
    check([](Value x) { return nn::squeeze(x, -3); }, {2, 3, 4});
    check([](Value x) { return nn::unsqueeze(x, -1); }, {2, 1, 3, 4, 1});
    check([](Value x) { return nn::unsqueeze(x, 0); }, {1, 2, 1, 3, 4});
  }
}

TEST_CASE("Slices, splits, flips and rolls take the right elements", "[reshape]") {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    Subject s(seed);
    const std::int64_t begin = s.choose.between(0, s.size - 1);
    const std::int64_t end = s.choose.between(begin + 1, s.size);
    const std::int64_t step = s.choose.between(1, 2);
    const std::int64_t shift = s.choose.between(-9, 9);
    s.check_along(
        [&](Value x) {
          return nn::slice(x, s.axis, {begin, end}, step);
        },
        (end - begin + step - 1) / step, [&](auto at) { return begin + at * step; });
    s.check_along([&](Value x) { return nn::flip(x, s.axis); }, s.size,
                  [&](auto at) { return s.size - 1 - at; });
    s.check_along([&](Value x) { return nn::roll(x, shift, s.axis); }, s.size,
                  [&](auto at) { return (at - shift + 12 * s.size) % s.size; });
    s.check_along([&](Value x) { return nn::chunk(x, s.size, s.axis)[begin]; }, 1,
                  [&](auto /*at*/) { return begin; });
    if (begin > 0) {
      s.check_along(
          [&](Value x) {
            return nn::split(x, {begin, s.size - begin}, s.axis)[1];
          },
          s.size - begin, [&](auto at) { return begin + at; });
    }
    s.check([&](Value x) { return nn::select(x, s.axis, begin - s.size); }, s.spliced({}),
            [&](const Position& at) { return s.named_by(static_cast<double>(begin), at); });
  }
}

TEST_CASE("Joining takes parts of any type and layout", "[reshape]") {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    Subject s(seed);
    Operand other = s.choose.operand(s.shape().with(s.axis, 2));
    other.dtype = s.choose.one_of({DType::f32, DType::i32});
    const auto joined = [&](const Arrays& x) {
      return Array::generate(s.shape().with(s.axis, 2 * s.size + 2), [&](Position at) {
        const std::int64_t index = at[s.place] % (s.size + 2);
        at[s.place] = index < s.size ? index : index - s.size;
        return x[index < s.size ? 0 : 1].at(at);
      });
    };
    check_layer({.operands = {s.operand, other},
                 .record =
                     [&](const Values& x) {
                       return nn::concatenate({x[0], x[1], x[0]}, s.axis);
                     },
                 .reference = joined,
                 .seed = seed});
    other.shape = s.shape();
    const auto piled = [&](const Arrays& x) {
      return Array::generate(s.spliced({2, s.size}), [&](Position at) {
        const Array& part = x[static_cast<std::size_t>(at[s.place])];
        at.erase(at.begin() + s.place);
        return part.at(at);
      });
    };
    check_layer({.operands = {s.operand, other},
                 .record = [&](const Values& x) { return nn::stack(x, s.place); },
                 .reference = piled,
                 .seed = seed});
  }
}

TEST_CASE("Padding follows its mode, and negative amounts crop", "[reshape]") {
  using enum nn::PadMode;
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    Subject s(seed);
    const nn::PadMode mode = s.choose.one_of({constant, reflect, replicate, circular});
    Position amounts;
    for (int axis = s.shape().rank() - 1; axis >= s.place; --axis) {
      const std::int64_t size = s.shape()[axis];
      const bool is_free = mode == constant || mode == replicate;
      const std::int64_t most = is_free ? 3 : size - (mode == reflect ? 1 : 0);
      for (int end = 0; end < 2; ++end) {
        amounts.push_back(s.choose.between(is_free && size > 2 ? -1 : 0, most));
      }
    }
    INFO(fmt::format("mode {}, {}", static_cast<int>(mode), amounts));
    check_layer({.operands = {s.operand},
                 .record = [&](const Values& x) { return nn::pad(x[0], amounts, mode, 1); },
                 .reference = [&](const Arrays& x) { return padded(x[0], amounts, mode, 1); },
                 .batch = 2,
                 .seed = seed});
  }
}

TEST_CASE("gather and index_select pick what their indices name", "[reshape]") {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    Subject s(seed);
    CAPTURE(s.axis);
    const Operand list = s.indices(s.choose.shape(s.choose.between(0, 2), 3));
    check_layer({.operands = {s.operand, list},
                 .record = [&](const Values& x) { return nn::index_select(x[0], s.axis, x[1]); },
                 .reference =
                     [&](const Arrays& x) {
                       return Array::generate(s.spliced(list.shape), [&](const Position& at) {
                         return x[0].at(s.named_by(x[1], at));
                       });
                     },
                 .seed = seed});

    Operand table = s.operand;
    table.shape = s.thinned(s.size);
    const Operand indices = s.indices(s.thinned(3));
    const auto gathered = [&](const Arrays& x) {
      const Shape shape = (Array::zeros(table.shape.with(s.axis, 1)) + x[1]).shape;
      return Array::generate(shape, [&](Position at) {
        at[s.place] = static_cast<std::int64_t>(x[1].at(at));
        return x[0].at(at);
      });
    };
    check_layer({.operands = {table, indices},
                 .record = [&](const Values& x) { return nn::gather(x[0], s.axis, x[1]); },
                 .reference = gathered,
                 .seed = seed});
  }
}

TEST_CASE("scatter_add and index_add add where their indices say", "[reshape]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Subject s(seed);
    CAPTURE(s.axis);
    const auto check = [&](Value (*record)(Value, int, Value, Value), const Shape& indices,
                           const Shape& source, const auto& target_of) {
      check_layer({.operands = {s.operand, s.indices(indices), s.choose.operand(source)},
                   .record = [&](const Values& x) { return record(x[0], s.axis, x[1], x[2]); },
                   .reference =
                       [&](const Arrays& x) {
                         Array sums = x[0];
                         for_each_position(source, [&](const Position& at) {
                           sums.at(target_of(x[1], at)) += x[2].at(at);
                         });
                         return sums;
                       },
                   .seed = seed});
    };
    check(nn::scatter_add, s.thinned(s.choose.one_of({1, 5, 5})), s.shape().with(s.axis, 5),
          [&](const Array& indices, Position at) {
            at[s.place] = static_cast<std::int64_t>(indices.at(at));
            return at;
          });
    const Shape list = s.choose.shape(s.choose.between(0, 2), 3);
    check(nn::index_add, list, s.spliced(list),
          [&](const Array& indices, const Position& at) { return s.named_by(indices, at); });
  }
}

TEST_CASE("A computed index that is out of range gives a NaN", "[reshape]") {
  constexpr double none = std::numeric_limits<double>::quiet_NaN();
  const auto check = [](const std::function<Value(Value, Value)>& record, const Array& expected) {
    check_layer({.operands = {{.shape = {2}, .values = Array({2}, {5, 6})},
                              {.shape = {3}, .dtype = DType::i32, .values = Array({3}, {0, 2, 3})}},
                 .record = [&](const Values& x) { return record(x[0], x[1] - 1); },
                 .reference = [&](const Arrays&) { return expected; },
                 .training = false});
  };
  check([](Value x, Value indices) { return nn::gather(x, 0, indices); }, {{3}, {none, 6, none}});
  check([](Value x, Value indices) { return nn::index_add(x, 0, indices, indices); },
        {{2}, {none, 7}});
  check([](Value /*x*/, Value indices) { return nn::one_hot(indices, 2); },
        {{3, 2}, {0, 0, 0, 1, none, none}});
}

}  // namespace lockstep::test
