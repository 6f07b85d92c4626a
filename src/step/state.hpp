// All that training changes, as tensors that depend on no rank count, device or way to update:
//
//   NAME                        a parameter or buffer, as model.safetensors has it
//   optimizer/KEY/NAME          its state, such as its "velocity", "mean" or "square"
//   optimizer/ema/latest/NAME   what training has made of it, where NAME is the moving average
//   optimizer/steps             i64 []: how many steps have been committed
//
// Only rank 0 has them. All ranks make each call together, with no step in flight.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep {

class ParameterArena;
struct ParameterSlot;
class Stream;
class TrainStep;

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
