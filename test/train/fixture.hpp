// A tiny job for the trainer's tests, whose ranks are threads.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <lockstep/lockstep.hpp>

#include "device/device.hpp"

namespace lockstep::test {

/// Runs `body` on each of `ranks` threads, with a CPU strategy of one thread.
void on_ranks(int ranks, const std::function<void(Strategy&)>& body);

/// A strategy of one thread on a device that is already open. All ranks call it together.
Strategy strategy_on(Communicator& communicator, std::unique_ptr<Device> device);

/// A convolution, pooling, dropout and two linear layers, for [2, 6, 6] images of 4 classes.
Model tiny_model(float dropout = 0.3F);

/// Random examples for it.
data::Dataset tiny_data(std::int64_t examples);

/// Steps through `steps` batches of a sampler's order, and returns the last result.
StepResult train_steps(Trainer& trainer, const data::Dataset& dataset, std::int64_t batch_size,
                       std::int64_t steps);

/// The InputError that a trainer on one rank throws, for this model or in `body`. Empty if none.
std::string refusal_of(const std::function<void(Graph&)>& forward,
                       const std::function<void(Trainer&)>& body = {},
                       const TrainerOptions& options = {});

/// The Euclidean distance over all variables.
double distance(const TensorMap& a, const TensorMap& b);

}  // namespace lockstep::test
