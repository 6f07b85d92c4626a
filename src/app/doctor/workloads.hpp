// The short trainings of `doctor --full`. They need no files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <lockstep/train/trainer.hpp>

namespace lockstep::app::checks {

struct Workload {
  Model model;
  data::Dataset data;
  /// An odd size gives two ranks unequal shares.
  std::int64_t batch_size = 0;
  optim::Optimizer optimizer = optim::Sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 0.01};
  TrainerOptions options;
  /// If not 0, about what an example takes in fp32. The batch is halved until it fits the device.
  std::size_t bytes_per_example = 0;
  /// The parameters whose names end in this start at a tenth of their usual value.
  std::string_view damped;
  /// If not 0, the step whose batch holds a NaN.
  std::int64_t step_with_nan = 0;
};

Workload mlp();
Workload cnn();
Workload resnet20();
Workload gpt_nano();
Workload llama_nano();
/// These two have the batches of the benchmarks, for which cuDNN and cuBLASLt pick other kernels.
Workload resnet50();
Workload gpt2();

/// A model without fused layers, with every kind of primitive.
Workload primitives();
/// Causal attention over 1,024 tokens.
Workload long_attention();
/// Attention with each kind of mask.
Workload masked_attention();
/// A small ResNet, whose batch norm must not keep the NaN.
Workload nan_in_an_image();

/// These two are modules that PyTorch has exported.
Workload imported_language_model();
Workload imported_layers();

/// Returns the bytes of a file that the build has put into the library.
std::string_view embedded_file(std::string_view name);

}  // namespace lockstep::app::checks
