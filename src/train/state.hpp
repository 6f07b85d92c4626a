// All that training changes, as tensors that depend on no rank count, device or way to update:
//
//   NAME                    a variable, as model.safetensors has it
//   optimizer/ARRAY/NAME    its "velocity", "mean" or "square"
//   optimizer/steps         i64 []: how many steps have been committed
//
// Only rank 0 has them. All ranks make each call together.
#pragma once

#include <lockstep/core/tensor.hpp>

#include "optim/update.hpp"
#include "train/replica.hpp"

namespace lockstep {

TensorMap collect_state(Replica& replica, const optim::Update& update, bool sharded);

/// Throws InputError, and changes nothing, unless the state fits.
void distribute_state(Replica& replica, const optim::Update& update, const TensorMap& state);

}  // namespace lockstep
