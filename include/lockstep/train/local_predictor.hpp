#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/encoding.hpp>
#include <lockstep/device/kernel.hpp>
#include <lockstep/graph/model.hpp>

namespace lockstep {

struct LocalOptions {
  DeviceKind device = DeviceKind::cpu;
  /// Which of the GPUs that the process sees, modulo their number.
  int gpu = 0;
  Precision precision = Precision::fp32;
  /// Compute threads, the caller's included.
  int threads = 1;
  /// The most examples that are computed at once. It bounds the memory.
  std::int64_t micro_batch = 256;
  /// With each example's place in its call, it keys nn::rand and nn::randn.
  std::uint64_t seed = 0;
};

/// A trained model and its preprocessing, for one thread at a time. It needs no MPI and no other
/// rank. Each `predict` takes raw examples, and writes a row of results for each: the model's
/// outputs one after another, with targets in their own units and layout. It throws InputError for
/// a bad example or size. With a count and shape of examples that it has met before, it allocates
/// nothing.
class LOCKSTEP_API LocalPredictor {
 public:
  /// From the folder of a run that `fit` has finished. For train_app's, see `app::load_run`.
  LocalPredictor(const Model& model, const std::filesystem::path& run,
                 const LocalOptions& options = {});
  /// From `Trainer::variables` or a safetensors file, and the training set's `Source::encoding`.
  LocalPredictor(const Model& model, TensorMap variables, const data::Encoding& encoding = {},
                 const LocalOptions& options = {});
  LocalPredictor(LocalPredictor&&) noexcept;
  LocalPredictor& operator=(LocalPredictor&&) noexcept;
  ~LocalPredictor();

  /// Goes on with newer weights. If they are refused, it predicts no more until others are loaded.
  void load(TensorMap variables);

  /// Has the names of the classes or targets.
  const data::Encoding& encoding() const;
  /// The names of a table's input columns, in the order of a row. Empty for other data.
  const std::vector<std::string>& columns() const;
  /// The length of a row of examples: a table's input columns, or all the model's inputs in order.
  std::int64_t input_width() const;
  /// The length of a row of results.
  std::int64_t output_width() const;

  /// Rows of numbers. In a table, NaN is a missing value.
  void predict(std::span<const float> rows, std::span<float> results);
  void predict(std::span<const double> rows, std::span<double> results);
  /// Examples along the first dimension, as in a .npy file: tokens, or images of any size that the
  /// transforms take, with the channels first or last. Pixels are divided by 255, as in training.
  void predict(const TensorView& examples, std::span<float> results);
  /// Rows of a table's cells, with a point before the decimals.
  void predict(std::span<const std::string_view> cells, std::span<float> results);
  /// The bytes of image files. Their decoders do allocate.
  void predict(std::span<const std::span<const std::byte>> images, std::span<float> results);

 private:
  struct Impl;
  /// It has no weights yet.
  LocalPredictor(const data::Encoding& encoding, const Model& model, const LocalOptions& options);
  /// Messages call the weights `name`.
  void load(const std::string& name, TensorMap variables);

  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
