// Splits the steps' time into its causes, without a common clock.
//
// Ranks meet at the end of a step, and at each sum of synchronized batch norm. A *leg* is a rank's
// own work from one meeting to the next. A meeting cannot begin before the longest leg has ended:
//
//   compute        the mean leg
//   waiting        the longest leg, less the mean one
//   input          how much longer the longest is when the wait for the batch counts too
//   communication  what is left of the step
//
// So one rank's slow input is input for all, and input that a slower rank hides costs nothing.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/train/results.hpp>

#include "train/fit/median.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

/// One rank's part in a step. All are doubles, so that it travels as such.
struct RankTimes {
  double mean_input_ms = 0;
  /// A median, so that one stall does not make a slow rank.
  double usual_compute_ms = 0;
  double mean_examples = 0;
};

struct Account {
  std::int64_t steps = 0;
  StepSplit split;
  std::vector<RankTimes> ranks;
};

/// All ranks make each call together.
class Ledger {
 public:
  /// If any rank's device is `asynchronous`, only the input can be told from the rest. That is then
  /// all compute, and between several ranks communication and waiting are NaN.
  Ledger(Communicator& communicator, bool asynchronous);

  /// Counts a step, or a round of `steps`, with this rank's examples. It allocates nothing.
  void add(const StepTimes& times, std::int64_t steps, std::int64_t examples);
  /// Forgets the steps so far.
  void clear();
  /// The same on all ranks. It needs at least one step.
  Account close();

 private:
  /// Finds the longest legs of the pending steps.
  void settle();

  /// Seconds, but for the counts.
  struct Totals {
    std::int64_t steps = 0;
    double examples = 0;
    double time = 0;
    double input = 0;
    double compute = 0;
    double before = 0;
    double longest = 0;
    double longest_with_input = 0;
  };

  Communicator& communicator_;
  bool asynchronous_;
  /// A row for each pending step: its first leg with the input, and then all its legs.
  std::vector<float> rows_;
  std::size_t pending_ = 0;
  Totals totals_;
  Median compute_;
};

}  // namespace lockstep
