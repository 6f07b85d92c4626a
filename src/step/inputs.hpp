// How data reaches a model's inputs, and checks that it fits them. Kernels trust what passes.
#pragma once

#include <lockstep/data/batch.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/source.hpp>

#include "graph/program.hpp"
#include "runtime/context.hpp"

namespace lockstep {

/// This rank's loader: memory that its device copies fastest, and threads for its cores and
/// batches.
data::LoaderOptions loader_options(const Context& context, const data::Source& source,
                                   const data::Sampler& sampler);

/// Throws InputError unless the source's fields fit the program's inputs, in order.
void check_source(const Program& program, const data::Source& source);

/// Also checks that the data set has an end and is the same on all ranks, which call it together.
void check_one_pass(Communicator& communicator, const Program& program,
                    const data::Dataset& dataset, std::int64_t batch_size);

/// Like `check_source` for one batch, whose labels it also reads. It allocates nothing.
void check_batch(const Program& program, const data::Batch& batch);

/// Numbers the examples of a batch that has no ids, from 0.
class ExampleIds {
 public:
  explicit ExampleIds(const Program& program);
  /// The batch itself, or a copy that lasts until the next call. Throws InputError if training
  /// needs the true ids. It allocates only for a batch that is larger than all before.
  const data::Batch& complete(const data::Batch& batch);

 private:
  bool needs_ids_;
  std::vector<std::int64_t> ids_;
  data::Batch numbered_;
};

}  // namespace lockstep
