// The closing report: where the time went, and what to try. It knows no clock and no rank.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "train/timeline/ledger.hpp"

namespace lockstep {

/// What decides which advice applies to a job.
struct JobTraits {
  /// By rank.
  std::vector<std::string> hosts;
  bool synchronized_batch_norm = false;
  /// Whether each of these options is off, and could be turned on.
  bool may_balance = false;
  bool may_compress = false;
  bool may_sync_less = false;
  bool may_profile = false;
  /// The parts of the whole run that these took.
  double evaluation = 0;
  double checkpoints = 0;
};

/// Two to four lines.
std::vector<std::string> explain(const Account& account, const JobTraits& job);

}  // namespace lockstep
