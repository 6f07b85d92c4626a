// All of Lockstep's public API.
#pragma once

#if __cplusplus < 202002L
#error "Lockstep needs C++20. Compile with -std=c++20 or later."
#endif

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/core/version.hpp>
#include <lockstep/data/annotated.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/pipeline.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/data/sheet.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/graph/cpu_function.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/graph/model.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/safetensors.hpp>
#include <lockstep/models/model_file.hpp>
#include <lockstep/models/models.hpp>
#include <lockstep/models/torch_module.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>
#include <lockstep/optim/built_in.hpp>
#include <lockstep/optim/optimizer.hpp>
#include <lockstep/optim/schedule.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/local_predictor.hpp>
#include <lockstep/train/lora.hpp>
#include <lockstep/train/predictor.hpp>
#include <lockstep/train/sampling.hpp>
#include <lockstep/train/stopping.hpp>
#include <lockstep/train/strategy.hpp>
#include <lockstep/train/trainer.hpp>
