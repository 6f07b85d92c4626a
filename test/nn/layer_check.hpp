// Runs a recorded function through a plan on any device, and compares its result and its gradients
// with a reference in doubles.
//
//   check_layer({.operands = {{.shape = {5}}},
//                .record = [](const Values& x) { return nn::linear("fc", x[0], 3); },
//                .reference = [](const Arrays& x) {
//                  return sum_over(x["fc.weight"] * x[0], {1}).reshaped({3}) + x["fc.bias"];
//                }});
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/random.hpp>

#include "graph/program.hpp"
#include "nn/array.hpp"

namespace lockstep::test {

struct Operand {
  /// That of one example.
  Shape shape;
  /// f32, i32 or u8.
  DType dtype = DType::f32;
  /// Its numbers are uniform from `low` up to `high`. Integers are rounded down, and booleans are
  /// true where that number is positive.
  double low = -1;
  double high = 1;
  /// If positive, they are rounded down to multiples of this, which makes ties.
  double grid = 0;
  /// Whether all examples share it, as they do a parameter.
  bool shared = false;
  /// Whether it arrives in Layout::image. That needs a batch and two axes, and is else ignored.
  bool image = false;
  /// False makes floats data that need no gradient, such as targets.
  bool differentiable = true;
  /// Numbers in place of random ones. They broadcast to the shape, with the batch before it.
  std::optional<Array> values;
};

using Values = std::vector<Value>;

/// The operands by their indices, and the function's own parameters and buffers by their names.
struct Arrays {
  const Array& operator[](std::size_t index) const { return (*this)[std::to_string(index)]; }
  const Array& operator[](const std::string& name) const;

  std::map<std::string, Array> by_name;
  /// The id of the example, or of the first one. The seed and the epoch are 0.
  std::int64_t example = 0;
};

struct LayerCase {
  std::vector<Operand> operands;
  /// It may give any value, also a tally.
  std::function<Value(const Values&)> record;
  /// The result for one example. That of a tally is its sum and count, as [2].
  std::function<Array(const Arrays&)> reference;
  /// Whether the reference instead takes and gives the whole batch, as batch norm needs.
  bool whole_batch = false;
  /// Parameters are uniform in [-1, 1) and buffers have their initializers' numbers, but for those
  /// named here. The shapes are the function's.
  std::map<std::string, Operand> variables;
  /// False records a prediction, which has no gradients.
  bool training = true;
  /// False still runs the backward pass, but does not compare it with differences, as at ties.
  bool smooth = true;
  std::int64_t batch = 3;
  std::uint64_t seed = 0;
  /// The error allowed in an element, relative to its size plus the typical one. A gradient may
  /// have five times that.
  double tolerance = 2e-5;
  RecordOptions options;
};

/// All arrays have the batch as their first axis, unless the examples share them.
struct LayerRun {
  Arrays arguments;
  ValueType type;
  Array result;
  /// The gradient that the backward pass was given for the result. A tally's count has 0.
  Array result_gradient;
  /// Those of the differentiable operands and of the parameters, if there was a backward pass.
  Arrays gradients;
  /// The sums that buffers track.
  Arrays statistics;
  /// The descriptions of the operations that have kernels.
  std::vector<std::string> forward;
  std::vector<std::string> backward;
};

/// Runs the case once, and checks nothing.
LayerRun run_layer(const LayerCase& layer, Device& device);

/// On each fp32 device under test, compares the result with the reference, and the gradients with
/// its central differences. It then does so again without the fused kernels, if there were any.
/// Returns the first run.
LayerRun check_layer(const LayerCase& layer);

/// Checks as for a result. Infinities and NaNs must be the same.
void check_close(const Array& found, const Array& expected, double tolerance = 2e-5);

/// Seeded choices for a property test.
class Choices {
 public:
  explicit Choices(std::uint64_t seed) : random_(seed, Purpose::named("choices")) {}

  /// Both ends are included.
  int between(std::int64_t low, std::int64_t high) {
    return static_cast<int>(low + random_.below(high - low + 1, next_++));
  }
  bool flip() { return between(0, 1) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[between(1, std::ssize(options)) - 1];
  }
  Shape shape(int rank, int largest = 4) {
    Shape drawn;
    while (drawn.rank() < rank) drawn = drawn.append(between(1, largest));
    return drawn;
  }
  /// A shape that lacks some of the first axes, and has 1 for some others.
  Shape broadcasting_to(const Shape& whole);
  /// It may count from the end.
  int axis_of(const Shape& whole) { return between(-whole.rank(), whole.rank() - 1); }
  std::vector<int> permutation(int count);
  /// Floats that may be shared, or an image.
  Operand operand(const Shape& sizes) {
    return {.shape = sizes, .shared = between(0, 2) == 0, .image = flip()};
  }

 private:
  Random random_;
  std::int64_t next_ = 0;
};

}  // namespace lockstep::test
