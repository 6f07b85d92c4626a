#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/batch.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/graph/model.hpp>
#include <lockstep/train/results.hpp>
#include <lockstep/train/strategy.hpp>

namespace lockstep {

struct PredictorOptions {
  /// A safetensors file with all of the model's variables. Only rank 0 reads it.
  std::filesystem::path weights;
  /// The most examples that this rank computes at once. With 0, its whole share of a batch.
  std::int64_t micro_batch = 0;
  /// How many bad examples `evaluate` may report and leave out. `predict` never leaves one out.
  std::int64_t skip_bad = 0;
  /// With each example's id, it keys nn::rand and nn::randn. The run's seed gives the numbers of
  /// its own evaluations. A batch without ids is numbered from 0.
  std::uint64_t seed = 0;
};

/// A trained model on all ranks of a job, with no memory for training. Unless noted, all make each
/// call together. A `LocalPredictor` works alone, on the caller's buffers.
class LOCKSTEP_API Predictor {
 public:
  /// Gets the model's outputs for consecutive examples, each with a row per example.
  using Sink = std::function<void(const TensorMap& outputs)>;
  /// Gets one rank's share of a batch, labels included, and the model's outputs for it.
  using Visitor = std::function<void(const data::Batch& batch, const TensorMap& outputs)>;

  Predictor(Strategy& strategy, const Model& model, const PredictorOptions& options);
  /// From rank 0's `variables`. `options.weights` is not read, and only names them in messages.
  Predictor(Strategy& strategy, const Model& model, TensorMap variables,
            const PredictorOptions& options);
  ~Predictor();
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;

  /// This rank alone: the shape of an output for one example. Empty if the model has no such
  /// output.
  std::optional<Shape> output_shape(std::string_view name) const;

  /// The model's metrics over every example once. `batch_size` is over all ranks.
  Evaluation evaluate(const data::Dataset& dataset, std::int64_t batch_size);
  /// For metrics of your own: every example that `evaluate` counts goes to `visit` on one rank.
  void for_each_batch(const data::Dataset& dataset, std::int64_t batch_size, const Visitor& visit);
  /// The ranks share the work, and rank 0's `sink` gets every example once, in order. The data set
  /// need not have the last fields, such as labels, if no output depends on them.
  void predict(const data::Dataset& dataset, std::int64_t batch_size, const Sink& sink);
  /// This rank alone: the outputs for one batch.
  TensorMap predict(const data::Batch& batch);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// The class count that the model's head has in a safetensors file, whatever it is in `model`.
/// Empty if either has no head. All ranks call it together, and only rank 0 reads the file.
LOCKSTEP_API std::optional<std::int64_t> stored_classes(const Strategy& strategy,
                                                        const Model& model,
                                                        const std::filesystem::path& weights);

}  // namespace lockstep
