// The words with which a failed job ends.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "collectives/status.hpp"

namespace lockstep::collectives {

/// Shows both sides of two calls that differ, in the same words on either side.
Complaint mismatched(const Header& ours, const Header& theirs, std::span<const std::string> hosts);

/// Says that a rank has waited too long in `call`. The verdict adds for whom.
Complaint timed_out(const Call& call, std::chrono::milliseconds timeout);
/// The same for what is no numbered collective, such as "for its device".
Complaint timed_out(std::string_view where, std::chrono::milliseconds timeout);

/// Says that a rank has done nothing at all for this long, outside any collective.
Complaint asleep(std::chrono::milliseconds timeout);

/// The job's one message and exit code, from every rank's report.
Complaint verdict(std::span<const Report> reports, std::span<const std::string> hosts);

/// Writes the message to stderr, after the program's name, and flushes what is still buffered.
void announce(const Complaint& complaint);
/// Announces it, and ends this process alone. The launcher, if there is one, then ends the rest.
[[noreturn]] void end_process(const Complaint& complaint);

}  // namespace lockstep::collectives
