#include "collectives/verdict.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// Such as "rank 3 on node-b in step 120".
std::string name_rank(std::size_t rank, std::int64_t step, std::span<const std::string> hosts) {
  const std::string when = step < 0 ? "" : fmt::format(" in step {}", step);
  return fmt::format("rank {} on {}{}", rank, hosts[rank], when);
}

/// The names of the ranks whose reports satisfy `chosen`.
template <class Predicate>
std::vector<std::string> name_ranks(std::span<const Report> reports,
                                    std::span<const std::string> hosts, Predicate chosen) {
  std::vector<std::string> names;
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    if (chosen(reports[rank])) names.push_back(name_rank(rank, reports[rank].status.step, hosts));
  }
  return names;
}

/// Where a rank is that is in no collective.
std::string last_seen(const Status& status) {
  const Call& call = status.started;
  if (call.sequence == 0) return "before the first collective";
  return fmt::format("after starting collective {}, {}", call.sequence, describe(call));
}

/// Explains a timeout. The rank that noticed it is rarely at fault, and its neighbour need not be.
std::string blame(std::span<const Report> reports, std::span<const std::string> hosts,
                  const std::string& symptom) {
  const auto silent = name_ranks(reports, hosts, [](const Report& r) { return !r.answered; });
  if (!silent.empty()) {
    return fmt::format(
        "no answer from {}, while\n{}.\nA silent rank is stopped, or its host or link is down.",
        format_list(silent), symptom);
  }

  const auto progress = [](const Report& report) {
    return std::pair(report.status.waiting, report.status.started.sequence);
  };
  const Report& last = *std::ranges::min_element(reports, {}, progress);
  const std::string behind = format_list(
      name_ranks(reports, hosts, [&](const Report& r) { return progress(r) == progress(last); }));
  if (last.status.waiting) {
    return fmt::format(
        "all ranks are waiting, and furthest behind: {};\n{}.\nCheck the links between the hosts.",
        behind, symptom);
  }
  return fmt::format(
      "{} stalled {}, while\n{}.\nIf the work there is only slow, raise the timeout.", behind,
      last_seen(last.status), symptom);
}

}  // namespace

Complaint mismatched(const Header& ours, const Header& theirs, std::span<const std::string> hosts) {
  const auto side = [&](const Header& header) {
    return fmt::format("{} called {}",
                       name_rank(static_cast<std::size_t>(header.rank), header.step, hosts),
                       describe(header.call));
  };
  const auto& [first, second] =
      std::minmax(ours, theirs, [](const Header& a, const Header& b) { return a.rank < b.rank; });
  const bool same_call = describe(ours.call) == describe(theirs.call);
  return {Cause::mismatch, ExitCode::failed,
          fmt::format("the ranks disagree on collective {}:\n{}, but\n{}{}.\n"
                      "All ranks must make the same calls in the same order.",
                      ours.call.sequence, side(first), side(second),
                      same_call ? " with other communicator options" : "")};
}

Complaint timed_out(const Call& call, std::chrono::milliseconds timeout) {
  return timed_out(fmt::format("in collective {}, {}", call.sequence, describe(call)), timeout);
}

Complaint timed_out(std::string_view where, std::chrono::milliseconds timeout) {
  return {Cause::timeout, ExitCode::failed,
          fmt::format("waited {:g} s {}", std::chrono::duration<double>(timeout).count(), where)};
}

Complaint asleep(std::chrono::milliseconds timeout) {
  return {Cause::asleep, ExitCode::failed,
          fmt::format("did nothing for {:g} s", std::chrono::duration<double>(timeout).count())};
}

Complaint verdict(std::span<const Report> reports, std::span<const std::string> hosts) {
  const auto chief =
      std::ranges::max_element(reports, {}, [](const Report& r) { return r.complaint.cause; });
  const std::string who =
      name_rank(static_cast<std::size_t>(chief - reports.begin()), chief->status.step, hosts);
  Complaint result = chief->complaint;
  const auto agreeing = std::ranges::count(
      reports, result.text, [](const Report& r) -> const auto& { return r.complaint.text; });

  if (result.cause == Cause::none) {
    result.text = "a rank failed, and fell silent before it could say why.";
  } else if (result.cause == Cause::asleep && std::ranges::all_of(reports, &Report::answered)) {
    const auto sleeps = [](const Report& r) { return r.complaint.cause == Cause::asleep; };
    result.text = fmt::format(
        "{} stalled {},\nand {}.\nLook for a file system that hangs. If the pause is meant, raise "
        "the timeout.",
        format_list(name_ranks(reports, hosts, sleeps)), last_seen(chief->status), result.text);
  } else if (result.cause <= Cause::timeout) {
    result.text = blame(reports, hosts, fmt::format("{} {}", who, result.text));
  } else if (result.cause != Cause::mismatch && agreeing < std::ssize(reports)) {
    const std::string others = agreeing > 1 ? ", and " + plural(agreeing - 1, "other rank") : "";
    result.text = fmt::format("{}{}: {}", who, others, result.text);
  }
  return result;
}

void announce(const Complaint& complaint) {
  std::string message = fmt::format("{}: ", program_invocation_short_name);
  const std::string indent(message.size(), ' ');
  // A message may quote a name from a user's file.
  const std::string text = for_display(complaint.text);
  for (const char letter : text.substr(0, text.find_last_not_of('\n') + 1)) {
    message += letter;
    if (letter == '\n') message += indent;
  }
  message += '\n';
  // One write, so that no other output lands inside it. If it fails, nobody is left to tell.
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fwrite(message.data(), 1, message.size(), stderr));
}

void end_process(const Complaint& complaint) {
  announce(complaint);
  std::_Exit(static_cast<int>(complaint.code));
}

}  // namespace lockstep::collectives
