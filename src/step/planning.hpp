// Checks that steps of a given size can run, before the first one is taken.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "graph/program.hpp"
#include "runtime/context.hpp"

namespace lockstep {

class TrainStep;

/// Records a model for the context's precision. Throws InputError on all ranks unless they have the
/// same program, before any allocates for it.
Program record_on_all_ranks(Context& context, const Model& model, Mode mode,
                            const RecordOptions& options = {});

/// The least memory that any rank can still have. All ranks call it together.
std::size_t free_memory(Context& context);

/// Throws InputError if synchronized batch norm would get a share of `examples` in several parts.
void check_sync_batch_norm(const TrainStep& step, std::int64_t examples);

/// Throws InputError if a global batch has too many micro-batches to be added exactly.
void check_exact_batch(const TrainStep& step, std::int64_t batch_size);

/// Prepares a step for global batches of `batch_size`, of which a rank gets up to `largest_share`,
/// and returns a line on its memory. Throws InputError if such a step cannot run, as when it needs
/// more than `room` bytes.
std::string plan_step(TrainStep& step, std::int64_t batch_size, std::int64_t largest_share,
                      std::size_t room);

}  // namespace lockstep
