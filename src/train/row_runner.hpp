#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/train/local_predictor.hpp>

#include "device/staged.hpp"
#include "device/step_state.hpp"
#include "train/executor.hpp"
#include "train/gpu_check.hpp"
#include "train/variables.hpp"

namespace lockstep {

/// One input or output of a model, and host memory for some rows of it.
struct Port {
  ValueId value = no_value;
  ValueType type;
  Buffer memory;

  std::int64_t width() const { return type.shape.elements(); }
  std::size_t bytes(std::int64_t rows) const { return rows * width() * size_of(type.dtype); }
  std::byte* row(std::int64_t index) const { return memory.data() + bytes(index); }
  float* floats(std::int64_t index) const { return memory.as<float>() + index * width(); }
};

/// Computes a model's outputs for rows in host memory, on a device of its own and with no ranks.
class RowRunner {
 public:
  RowRunner(const Model& model, const LocalOptions& options);
  ~RowRunner();
  RowRunner(const RowRunner&) = delete;
  RowRunner& operator=(const RowRunner&) = delete;

  /// Messages call the weights `name`. If they are refused, `run` throws until others are loaded.
  void load(const std::string& name, TensorMap weights);

  std::span<const Port> inputs() const { return inputs_; }
  std::span<const Port> outputs() const { return outputs_; }

  /// Makes room for so many rows. What the ports held may be lost.
  void reserve(std::int64_t rows);
  /// From the inputs' first rows to the outputs'. Messages number these from `first`.
  void run(std::int64_t first, std::int64_t rows);

 private:
  const std::unique_ptr<Device> device_;
  const std::unique_ptr<Stream> stream_;
  const Program program_;
  Variables variables_;
  Staged<StepSettings> settings_;
  Workspace workspace_;
  Executor executor_;
  GpuCheck gpu_check_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<std::int64_t> ids_;
  data::Batch batch_;
  bool has_weights_ = false;
};

}  // namespace lockstep
