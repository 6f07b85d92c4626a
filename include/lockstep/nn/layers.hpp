// Layers, which are the operations that have parameters. A layer called "fc" owns "fc.weight" and
// "fc.bias", as in PyTorch. The forms without a name take their parameters as arguments, as in
// torch.nn.functional. These may be computed, and `{}` stands for a missing one.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/nn/sequence.hpp>
#include <lockstep/nn/spatial.hpp>

namespace lockstep::nn {

struct LinearOptions {
  bool bias = true;
  /// Without initializers, the layer uses PyTorch's defaults.
  Initializer weight_init;
  Initializer bias_init;
  /// The weight is [inputs, units], as in GPT-2's files, and not [units, inputs].
  bool inputs_first = false;
  /// Whether the layer is the model's classification head. Loading weights that have another class
  /// count then leaves it freshly initialized.
  bool head = false;
};

/// Maps the last dimension of `x` to `units`.
LOCKSTEP_API Value linear(std::string_view name, Value x, std::int64_t units,
                          const LinearOptions& options = {});
LOCKSTEP_API Value linear(Value x, Value weight, Value bias = {}, bool inputs_first = false);

struct BatchNormOptions {
  float epsilon = 1e-5F;
  /// The weight of each step in the running statistics.
  float momentum = 0.1F;
};

/// Normalizes each channel of [channels, ...] over the batch. Evaluation uses the running
/// statistics, and so does training where they are frozen.
LOCKSTEP_API Value batch_norm(std::string_view name, Value x, const BatchNormOptions& options = {});
/// The running statistics are buffers. If `counter` is not empty, a buffer of that name counts the
/// steps, as "num_batches_tracked" does.
LOCKSTEP_API Value batch_norm(Value x, Value weight, Value bias, Value running_mean,
                              Value running_var, const BatchNormOptions& options = {},
                              std::string_view counter = {});

/// Normalizes over the last dimension.
LOCKSTEP_API Value layer_norm(std::string_view name, Value x, float epsilon = 1e-5F);
LOCKSTEP_API Value layer_norm(Value x, Value weight, Value bias, float epsilon = 1e-5F);

/// Divides the last dimension by its root mean square, and multiplies it by a weight.
LOCKSTEP_API Value rms_norm(std::string_view name, Value x,
                            float epsilon = std::numeric_limits<float>::epsilon());
LOCKSTEP_API Value rms_norm(Value x, Value weight,
                            float epsilon = std::numeric_limits<float>::epsilon());

struct GroupNormOptions {
  float epsilon = 1e-5F;
  /// Whether each channel has a weight and a bias.
  bool affine = true;
};

/// Normalizes each group of neighbouring channels of one example [channels, ...].
LOCKSTEP_API Value group_norm(std::string_view name, Value x, std::int64_t groups,
                              const GroupNormOptions& options = {});
LOCKSTEP_API Value group_norm(Value x, std::int64_t groups, Value weight, Value bias,
                              float epsilon = 1e-5F);

struct InstanceNormOptions {
  float epsilon = 1e-5F;
  bool affine = false;
};

/// Normalizes each channel of one signal, image or volume. It keeps no running statistics.
LOCKSTEP_API Value instance_norm(std::string_view name, Value x,
                                 const InstanceNormOptions& options = {});

struct EmbeddingOptions {
  std::int64_t entries = 0;
  std::int64_t width = 0;
  /// Without an initializer, the table is drawn from the standard normal distribution.
  Initializer init;
};

/// Looks up a row of [entries, width] for each of the i32 `ids`. A linear layer of the same name,
/// without a bias, is tied to it.
LOCKSTEP_API Value embedding(std::string_view name, Value ids, const EmbeddingOptions& options);

/// Adds a learned row to each token of `x` [tokens, width]. The table has `positions` rows, of
/// which the first are used.
LOCKSTEP_API Value add_positions(std::string_view name, Value x, std::int64_t positions,
                                 const Initializer& init = {});

}  // namespace lockstep::nn
