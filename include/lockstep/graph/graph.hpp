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
#include <lockstep/core/tensor.hpp>
#include <lockstep/graph/operation.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep {

struct Program;

/// Fills a new parameter or buffer, in PyTorch's order. `random` is keyed by the seed and the
/// tensor's name.
using Initializer = std::function<void(std::span<float> values, const Random& random)>;

struct ParameterOptions {
  /// Without an initializer, the parameter starts as zeros.
  Initializer init;
  /// Whether weight decay applies.
  bool decays = true;
  /// The axis that counts the classes, if the parameter is part of the model's head.
  std::optional<int> class_axis;
  /// False freezes it, as PyTorch's `requires_grad = False` does.
  bool trains = true;
};

/// Over which examples batch norm takes its statistics in training.
enum class BatchNorm : std::uint8_t {
  /// The global batch, so that the rank count does not change the training.
  sync,
  /// Each micro-batch. It needs no communication.
  local,
};

/// Whether the backward pass computes activations again, which saves memory and changes no bit.
enum class Recompute : std::uint8_t {
  /// Only those that the model marks with Graph::recompute.
  none,
  /// All but a few, which are chosen so that the step takes the least memory.
  on,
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

  /// The next field of each example, as numbers.
  Value input(std::string_view name, const Shape& shape, DType dtype = DType::f32);
  /// The next field of each example, as classes. A label below 0 is ignored.
  Value labels(std::string_view name, const Shape& shape = {});
  /// Declares a trainable parameter. The same name gives the same parameter, which ties weights.
  Value parameter(std::string_view name, const Shape& shape, const ParameterOptions& options = {});
  /// Declares a buffer: a tensor that the optimizer does not update, such as a table of constants.
  Value buffer(std::string_view name, const Shape& shape, const Initializer& init = {});
  /// A buffer that starts as `values`, and has their type.
  Value buffer(std::string_view name, const Tensor& values);
  /// Saves a parameter or buffer under a second name too, as PyTorch does with tied weights.
  void alias(std::string_view name, Value variable);

  /// Names a prediction.
  void output(std::string_view name, Value value);
  /// Sets the only loss, which is a tally (a sum and a count) from lockstep::nn. Training minimizes
  /// its mean over all ranks.
  void minimize(Value loss);
  /// Adds one of up to 16 losses. Training minimizes the sum of their means, each times its weight.
  void minimize(std::string_view name, Value loss, double weight = 1);
  /// Names a tally whose mean evaluation reports. Training does not compute it.
  void metric(std::string_view name, Value tally, Report report = Report::mean);

  /// Calls `layers`. Of the activations that it records, training keeps only those that later
  /// layers read, and computes the others again in the backward pass, as torch.utils.checkpoint
  /// does.
  void recompute(const std::function<void()>& layers);

  /// Records an operation, and returns its outputs.
  std::vector<Value> apply(std::shared_ptr<const Operation> operation, std::vector<Value> inputs);
  /// Requires the input behind `indices` to hold integers within `allowed`. Every batch is checked
  /// before it runs.
  void limit(Value indices, Range allowed);

 private:
  friend struct GraphInternals;

  explicit Graph(Program& program) : program_(program) {}

  Program& program_;
};

}  // namespace lockstep
