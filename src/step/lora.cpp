// Checks the options of LoRA, and merges adapters into their base weights.
#include "step/lora.hpp"

#include <cmath>
#include <utility>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "step/weights.hpp"

namespace lockstep {
namespace {

/// weight [rows, columns] += scale times left [rows, rank] times right [rank, columns]. Each sum is
/// finished before it meets the much larger weight.
void add_product(Tensor& weight, float scale, const Tensor& left, const Tensor& right) {
  const std::int64_t rank = left.shape()[1];
  const std::int64_t columns = right.shape()[1];
  std::vector<float> sums;
  for (std::int64_t row = 0; row < left.shape()[0]; ++row) {
    sums.assign(columns, 0);
    for (std::int64_t k = 0; k < rank; ++k) {
      const float factor = left.values<float>()[row * rank + k];
      const float* terms = &right.values<float>()[k * columns];
      for (std::int64_t column = 0; column < columns; ++column)
        sums[column] += factor * terms[column];
    }
    float* to = &weight.values<float>()[row * columns];
    for (std::int64_t column = 0; column < columns; ++column) to[column] += scale * sums[column];
  }
}

Tensor transposed(const Tensor& matrix) {
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  Tensor result(DType::f32, {columns, rows});
  for (std::int64_t at = 0; at < rows * columns; ++at) {
    result.values<float>()[at % columns * rows + at / columns] = matrix.values<float>()[at];
  }
  return result;
}

}  // namespace

Adapters adapters_of(const LoraOptions& options) {
  if (options.rank < 0 || !std::isfinite(options.alpha) || options.alpha < 0) {
    reject("`LoraOptions::rank` is {} and `LoraOptions::alpha` is {}, but both must be at least 0",
           options.rank, options.alpha);
  }
  if (options.base.empty() != (options.rank == 0)) {
    reject(
        "adapters need both `LoraOptions::rank` and the pretrained weights, `LoraOptions::base`");
  }
  if (options.rank == 0) return {};
  const double scale = options.alpha == 0 ? 2 : options.alpha / static_cast<double>(options.rank);
  return {options.rank, static_cast<float>(scale), options.targets};
}

TensorMap merge_lora(const Model& model, const LoraOptions& options, TensorMap adapters,
                     const std::string& name) {
  const Program program =
      build_program(model, Mode::evaluation, {.adapters = adapters_of(options)});
  const auto slots = [&](bool of_base) {
    std::vector<ParameterSlot> found;
    for (const Variable& variable : program.variables) {
      if (variable.is_base != of_base) continue;
      found.push_back({&variable, program.types[variable.value].in_batch(0)});
    }
    return found;
  };
  adapters = match_weights(slots(false), name, std::move(adapters));
  if (options.rank == 0) return adapters;
  TensorMap weights = match_weights(slots(true), options.base, io::read_weights(options.base));
  const float scale = program.options.adapters.scale;
  for (const AdaptedLayer& layer : program.adapted_layers) {
    const Tensor& down = adapters.at(fmt::format("{}.{}", layer.name, Adapters::down));
    const Tensor& up = adapters.at(fmt::format("{}.{}", layer.name, Adapters::up));
    Tensor& weight = weights.at(layer.name + ".weight");
    if (layer.inputs_first) {
      add_product(weight, scale, transposed(down), transposed(up));
    } else {
      add_product(weight, scale, up, down);
    }
  }
  return weights;
}

}  // namespace lockstep
