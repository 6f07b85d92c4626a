#pragma once

#include <cstdint>
#include <memory>

#include <lockstep/core/api.hpp>
#include <lockstep/core/buffer.hpp>
#include <lockstep/data/batch.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

struct LoaderOptions {
  /// The rank whose share to read, among the sampler's ranks.
  int rank = 0;
  /// Where to start.
  Position position;
  /// How many batches to read.
  std::int64_t steps = Source::endless;
  /// With 0, `next` reads each batch itself, which is cheapest for arrays on a single core.
  int threads = 1;
  /// How many batches may wait, read ahead.
  int prefetch = 2;
  /// Leaves an example whose source throws BadExample out of its batch, and lists it there.
  bool skip_bad = false;
  /// Allocates the batches' memory, all of it at the start. For a GPU it may be pinned memory.
  Allocator allocate = Buffer::host;
};

/// Prefetches one rank's share of each step's examples on threads of its own, as PyTorch's
/// DataLoader does.
class LOCKSTEP_API Loader {
 public:
  Loader(Dataset dataset, const Sampler& sampler, const LoaderOptions& options);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  /// The next batch, valid until the next call; null after the last. It allocates nothing, and
  /// rethrows what the source threw for this batch. The call after that gives the batch after it.
  const Batch* next();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep::data
