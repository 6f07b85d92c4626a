// All that training changes, as tensors that depend on no rank count, device or way to update:
//
//   NAME                        a parameter or buffer, as model.safetensors has it
//   optimizer/KEY/NAME          its state, such as its "velocity", "mean" or "square"
//   optimizer/ema/latest/NAME   what training has made of it, where NAME is the moving average
//   optimizer/steps             i64 []: how many steps have been committed
//
// Asynchronous training adds tensors of its own (`GradientSync::save_state`). Those under
// optimizer/async/ belong to just these variables, and may depend on the ranks.
//
// Only rank 0 has them. All ranks make each call together, with no step in flight.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/tensor.hpp>

#include "step/gradient_sync.hpp"

namespace lockstep {

constexpr std::string_view async_prefix = "optimizer/async/";

/// The variables that training changes, and their moving averages, under their names in a state.
std::vector<StateTensor> variable_tensors(TrainStep& step);
/// The optimizer's state and its count of steps. Of a sharded state, they are this rank's part.
std::vector<StateTensor> optimizer_tensors(TrainStep& step);
/// The parts of an array that is laid out like the arena, each named `prefix` and its slot's name.
std::vector<StateTensor> tensors_like(std::span<const ParameterSlot> slots, float* array,
                                      std::string_view prefix);

// These two wait for the stream. Each of `tensors` goes by its name.
void download(Stream& stream, std::span<const StateTensor> tensors, TensorMap& to);
void upload(Stream& stream, std::span<const StateTensor> tensors, const TensorMap& from);

TensorMap collect_state(TrainStep& step);

/// The same on one rank alone, which must hold all of it. It reads through `stream`, on any thread
/// and beside any step. The count of updates is read last, and so shows if one came between.
TensorMap copy_state(TrainStep& step, Stream& stream);
/// How many steps have changed the weights, counting one that is changing them now.
std::int64_t count_updates(TrainStep& step, Stream& stream);
std::int64_t count_updates(const TensorMap& state);

/// Throws InputError, and changes nothing, unless rank 0's `state` fits.
void restore_state(TrainStep& step, const TensorMap& state);

/// Puts a model's variables into a state, so that training goes on from them.
TensorMap with_model(TensorMap state, TensorMap model);

/// Gives every rank these parameters and buffers of rank 0.
void broadcast_parameters(Communicator& communicator, ParameterArena& arena,
                          std::span<const ParameterSlot> slots);

/// Throws on all ranks, naming the tensor and the ranks that left the majority, unless all have the
/// same state. Returns each rank's hash of it.
std::vector<std::uint64_t> check_replicas(TrainStep& step);

}  // namespace lockstep
