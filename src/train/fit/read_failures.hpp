#pragma once

#include <memory>

#include <lockstep/data/source.hpp>
#include <lockstep/train/trainer.hpp>

#include "train/fit/state.hpp"

namespace lockstep {

/// A rank that cannot read its data, as when a file has changed or its disk is gone, would end the
/// job with nothing saved. This keeps the error until all ranks have stopped at one step and saved.
class ReadFailures {
 public:
  explicit ReadFailures(Communicator& communicator);

  /// The data set, but an example whose read throws an Error is left out, and the first is kept.
  data::Dataset watch(data::Dataset dataset) const;
  /// This rank alone: whether it has kept one. Its batches are then incomplete, and must be void.
  bool found() const;
  /// All ranks: makes the error of the first rank that has one the run's fault.
  void share(FitState& state) const;

 private:
  struct First;
  class Watched;

  Communicator& communicator_;
  std::shared_ptr<First> first_;
};

}  // namespace lockstep
