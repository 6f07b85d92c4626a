// The closing report: where the time went, and what to try. It knows no clock and no rank.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "profile/breakdown.hpp"

namespace lockstep {

/// What decides which advice applies to a job.
struct JobTraits {
  /// The host of each rank.
  std::vector<std::string> hosts;
  bool synchronized_batch_norm = false;
  /// Whether each of these options is off, and could be turned on.
  bool may_balance = false;
  bool could_send_less = false;
  bool may_profile = false;
  bool would_gain_from_bf16 = false;
  /// The parts of the whole run that these took.
  double evaluation = 0;
  double checkpoints = 0;
};

/// Returns two to four lines.
std::vector<std::string> advice(const TimeBreakdown& breakdown, const JobTraits& job);

}  // namespace lockstep
