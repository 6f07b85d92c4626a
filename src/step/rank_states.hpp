// Tensors of which each rank has its own values, under the same names and with the same types.
// All ranks make each call together.
#pragma once

#include <functional>
#include <span>
#include <string>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/tensor.hpp>

namespace lockstep {

/// Adds `share` of `term` to `sum`. Counts, which are i64, take the larger of the two instead.
void add_share(Tensor& sum, const Tensor& term, float share);

/// Replaces each rank's tensors with what `add_share` makes of them all.
void average_over_ranks(Communicator& communicator, TensorMap& tensors, float share);

/// Calls `take(rank, tensors)` on rank 0 for each rank in turn.
void gather_from_ranks(Communicator& communicator, const TensorMap& own,
                       const std::function<void(int, TensorMap)>& take);

/// The reverse: fills in each rank's tensors with what `find(rank, name)` gives on rank 0.
void scatter_to_ranks(Communicator& communicator, TensorMap& own,
                      const std::function<const Tensor&(int, const std::string&)>& find);

}  // namespace lockstep
