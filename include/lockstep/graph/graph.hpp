#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/random.hpp>
#include <lockstep/core/range.hpp>
#include <lockstep/graph/operation.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep {

struct Program;

/// Fills a new variable, in PyTorch's order. The numbers are keyed by the seed and its name.
using Initializer = std::function<void(std::span<float> values, const Random& random)>;

struct ParameterOptions {
  /// Without one, zeros.
  Initializer init;
  /// Whether weight decay applies.
  bool decays = true;
  /// The axis that counts the classes, if the variable is part of the model's head.
  std::optional<int> class_axis;
};

/// Over which examples batch norm takes its statistics in training.
enum class BatchNorm : std::uint8_t {
  /// The global batch, so that the rank count does not change the training.
  sync,
  /// Each micro-batch. It needs no communication.
  local,
};

/// How a metric is reported.
enum class Report : std::uint8_t {
  mean,
  /// e to the power of the mean, which makes a perplexity of a cross-entropy.
  exp_of_mean,
};

/// Records a forward pass, in the function of a Model. Shapes are those of one example.
class LOCKSTEP_API Graph {
 public:
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Whether this pass is for training, not for evaluation.
  bool training() const;
  BatchNorm batch_norm() const;

  /// The next field of each example, as numbers.
  Value input(std::string_view name, const Shape& shape, DType dtype = DType::f32);
  /// The next field of each example, as classes. A label below 0 is ignored.
  Value labels(std::string_view name, const Shape& shape = {});
  /// A variable that training changes. The same name gives the same variable, which ties weights.
  Value parameter(std::string_view name, const Shape& shape, const ParameterOptions& options = {});

  /// Names a prediction.
  void output(std::string_view name, Value value);
  /// Sets the loss, a tally: an f64 sum and a count. Training minimizes the mean over all ranks.
  void minimize(Value loss);
  /// Names a tally whose mean evaluation reports. Training does not compute it.
  void metric(std::string_view name, Value tally, Report report = Report::mean);

  // For writers of operations.

  /// Records an operation, and returns its outputs.
  std::vector<Value> apply(std::shared_ptr<const Operation> operation, std::vector<Value> inputs);
  /// The same tensor in the given layout.
  Value in_layout(Value value, Layout layout);
  /// Each example's id in its data set, an i64 that keys its random numbers.
  Value example_ids();
  /// Has every batch checked before it runs: the i32 input behind `indices` stays within `allowed`.
  void limit(Value indices, Range allowed);

  /// A variable that no optimizer changes, but `track` may.
  Value buffer(std::string_view name, const Shape& shape, const Initializer& init = {});
  /// Once a step, moves a buffer by `momentum` towards the mean of something over all examples.
  /// `sum` is its sum over this pass's examples.
  void track(Value buffer, Value sum, float momentum);
  /// An i64 variable that counts the steps that training has committed.
  void count_steps(std::string_view name);
  /// Whether training was told to leave the variable as it is.
  bool frozen(Value variable) const;
  /// The sum of an f64 value over all ranks.
  Value sum_across_ranks(Value value);

 private:
  friend struct GraphInternals;

  explicit Graph(Program& program) : program_(program) {}
  int id_of(Value value) const;

  Program& program_;
};

}  // namespace lockstep
