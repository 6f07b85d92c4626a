#include "collectives/failure.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

/// Such as "rank 3 (node-b) in step 120".
std::string name_rank(std::size_t rank, std::int64_t step, std::span<const std::string> hosts) {
  const std::string when = step < 0 ? "" : fmt::format(" in step {}", step);
  return name_of_rank(hosts, static_cast<std::int64_t>(rank)) + when;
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

/// Says where a rank was last seen, if it is in no collective.
std::string last_seen(const Status& status) {
  const Call& call = status.started;
  if (call.sequence == 0) return "before the first collective";
  return fmt::format("after starting collective {}, {}", call.sequence, describe(call));
}

std::string_view blocking_call_of(const Report& report) {
  return report.status.blocked_in.data();
}

/// Such as "rank 0 (a) and rank 2 (b) are blocked in cudaFree", with a line for each call.
std::string list_blocked(std::span<const Report> reports, std::span<const std::string> hosts) {
  std::vector<std::string_view> calls;
  std::string lines;
  for (const Report& report : reports) {
    const std::string_view call = blocking_call_of(report);
    if (call.empty() || std::ranges::count(calls, call) > 0) continue;
    calls.push_back(call);
    const auto ranks =
        name_ranks(reports, hosts, [&](const Report& r) { return blocking_call_of(r) == call; });
    lines += fmt::format("{}{} {} blocked in {}", lines.empty() ? "" : ",\n", format_list(ranks),
                         ranks.size() == 1 ? "is" : "are", call);
  }
  return lines;
}

/// Explains a timeout. The rank that noticed it is rarely at fault, and its neighbour need not be.
std::string explain_timeout(std::span<const Report> reports, std::span<const std::string> hosts,
                            Cause cause, const std::string& symptom) {
  const std::string blocked = list_blocked(reports, hosts);
  const std::string and_blocked =
      blocked.empty() || cause == Cause::blocked ? "" : ", and\n" + blocked;
  const auto silent = name_ranks(reports, hosts, [](const Report& r) { return !r.answered; });
  if (!silent.empty()) {
    return fmt::format(
        "no answer from {}, while\n{}{}.\nA silent rank is stopped or killed, or its host or link "
        "is down.",
        format_list(silent), symptom, and_blocked);
  }

  // A blocked call may only be waiting for NCCL, and so for a rank that is busy on its host.
  const auto progress = [](const Report& report) {
    const int stage = !blocking_call_of(report).empty() ? 1 : report.status.waiting ? 2 : 0;
    return std::pair(stage, report.status.started.sequence);
  };
  const Report& last = *std::ranges::min_element(reports, {}, progress);
  constexpr std::string_view check_gpus =
      "Check the GPUs with nvidia-smi. If the work is only slow, raise the timeout.";
  if (!blocking_call_of(last).empty()) {
    return fmt::format("{}, {}.\n{}", blocked,
                       cause == Cause::blocked ? "and the timeout has passed" : "while\n" + symptom,
                       check_gpus);
  }
  const std::string behind = format_list(
      name_ranks(reports, hosts, [&](const Report& r) { return progress(r) == progress(last); }));
  // Nothing shows whether the call waits for the ranks that are busy, so they get no blame.
  if (cause == Cause::blocked) {
    const std::string elsewhere = fmt::format("\nOutside any collective or such call: {}, {}.",
                                              behind, last_seen(last.status));
    return fmt::format("{}, and the timeout has passed.{}\n{}", blocked.empty() ? symptom : blocked,
                       blocked.empty() ? "" : elsewhere, check_gpus);
  }
  if (last.status.waiting) {
    return fmt::format(
        "all ranks are waiting, and furthest behind: {};\n{}.\nCheck the links between the hosts.",
        behind, symptom);
  }
  return fmt::format(
      "{} stalled {}, while\n{}{}.\nIf the work there is only slow, raise the timeout.", behind,
      last_seen(last.status), symptom, and_blocked);
}

}  // namespace

std::optional<BlockingCall::Info> StatusBoard::blocking_call() const {
  // A younger call may be one of many that the rank makes as it works or polls.
  const auto calls = BlockingCall::older_than(std::chrono::milliseconds(200));
  const auto own = std::ranges::find(calls, thread(), &BlockingCall::Info::thread);
  return own != calls.end() ? std::optional(*own) : std::nullopt;
}

Status StatusBoard::read() const {
  const std::optional<BlockingCall::Info> call = blocking_call();
  const std::lock_guard lock(mutex_);
  Status status = status_;
  if (call)
    std::string_view(call->name).copy(status.blocked_in.data(), status.blocked_in.size() - 1);
  return status;
}

std::optional<Failure> StatusBoard::unreported_error() const {
  const std::optional<BlockingCall::Info> call = blocking_call();
  if (!call || !call->unwinding) return std::nullopt;
  const auto error = BlockingCall::latest_error();
  return Failure{
      Cause::error, error ? error->code : ExitCode::failed,
      fmt::format("{}\nWhile it cleans up after this error, the rank is blocked in {}.",
                  error
                      ? error->message
                      : "an exception that is not Lockstep's, such as std::bad_alloc, was thrown.",
                  call->name)};
}

void StatusBoard::outlast_rescue(std::chrono::seconds quiet) const {
  constexpr std::chrono::seconds tick(1);
  int marks = rescue_marks_;
  for (auto left = quiet; left.count() > 0;) {
    std::this_thread::sleep_for(tick);
    const int earlier = std::exchange(marks, rescue_marks_);
    left = marks == earlier ? left - tick : quiet;
  }
}

std::string describe(const Call& call) {
  constexpr std::array<std::string_view, 4> reductions{"sum", "mean", "min", "max"};
  const std::string reduction =
      fmt::format("{}{}", reductions.at(static_cast<std::size_t>(call.reduction)),
                  call.compression == Compression::bf16 ? ", compressed" : "");
  const std::string data = fmt::format("{} {}", format_count(call.count), to_string(call.dtype));
  switch (call.kind) {
    case Kind::all_reduce:
      return fmt::format("all_reduce ({}) of {}", reduction, data);
    case Kind::reduce_scatter:
      return fmt::format("reduce_scatter ({}) of {}", reduction, data);
    case Kind::all_gather:
      if (call.shares_checksum == 0) return fmt::format("all_gather of {}", data);
      return fmt::format("all_gather of {} in shares with the checksum {:x}", data,
                         call.shares_checksum);
    case Kind::gather:
      return fmt::format("gather of {} in shares with the checksum {:x}", data,
                         call.shares_checksum);
    case Kind::broadcast:
      return fmt::format("broadcast of {} from rank {}", data, call.root);
    case Kind::barrier:
      return "barrier";
    case Kind::allocate:
      return fmt::format("allocate of {} bytes", format_count(call.count));
    case Kind::finalize:
      break;
  }
  return "finalize";
}

Failure mismatched(const CallInfo& ours, const CallInfo& theirs,
                   std::span<const std::string> hosts) {
  const auto side = [&](const CallInfo& info) {
    return fmt::format("{} called {}",
                       name_rank(static_cast<std::size_t>(info.rank), info.step, hosts),
                       describe(info.call));
  };
  const auto& [first, second] = std::minmax(
      ours, theirs, [](const CallInfo& a, const CallInfo& b) { return a.rank < b.rank; });
  const bool same_call = describe(ours.call) == describe(theirs.call);
  return {Cause::mismatch, ExitCode::failed,
          fmt::format("the ranks disagree on collective {}:\n{}, but\n{}{}.\n"
                      "All ranks must make the same calls in the same order.",
                      ours.call.sequence, side(first), side(second),
                      same_call ? " with other communicator options" : "")};
}

Failure timed_out(const Call& call, std::chrono::milliseconds timeout) {
  return timed_out(fmt::format("in collective {}, {}", call.sequence, describe(call)), timeout);
}

Failure timed_out(std::string_view where, std::chrono::milliseconds timeout) {
  return {Cause::timeout, ExitCode::failed,
          fmt::format("waited {:g} s {}", std::chrono::duration<double>(timeout).count(), where)};
}

Failure missed_heartbeats(std::chrono::milliseconds timeout) {
  return timed_out("for a heartbeat", timeout);
}

Failure launcher_is_ending() {
  return {Cause::timeout, ExitCode::failed, "mpirun is ending the job, since a rank is gone."};
}

Failure asleep(std::chrono::milliseconds timeout) {
  return {Cause::stall, ExitCode::failed,
          fmt::format("did nothing for {:g} s", std::chrono::duration<double>(timeout).count())};
}

Failure blocked_too_long(std::string_view call, std::chrono::milliseconds timeout) {
  Failure failure = timed_out(fmt::format("in {}", call), timeout);
  failure.cause = Cause::blocked;
  return failure;
}

Failure diagnose(std::span<const Report> reports, std::span<const std::string> hosts) {
  const auto worst =
      std::ranges::max_element(reports, {}, [](const Report& r) { return r.failure.cause; });
  const std::string who =
      name_rank(static_cast<std::size_t>(worst - reports.begin()), worst->status.step, hosts);
  Failure result = worst->failure;
  const auto agreeing = std::ranges::count(
      reports, result.text, [](const Report& r) -> const auto& { return r.failure.text; });

  if (result.cause == Cause::none) {
    result.text = "a rank failed, and fell silent before it could say why.";
  } else if (result.cause == Cause::stall && std::ranges::all_of(reports, &Report::answered)) {
    const auto sleeps = [](const Report& r) { return r.failure.cause == Cause::stall; };
    result.text = fmt::format(
        "{} stalled {},\nand {}.\nLook for a file system that hangs. If the pause is meant, raise "
        "the timeout.",
        format_list(name_ranks(reports, hosts, sleeps)), last_seen(worst->status), result.text);
  } else if (result.cause <= Cause::timeout) {
    result.text =
        explain_timeout(reports, hosts, result.cause, fmt::format("{} {}", who, result.text));
  } else if (result.cause != Cause::mismatch && agreeing < std::ssize(reports)) {
    const std::string others = agreeing > 1 ? ", and " + plural(agreeing - 1, "other rank") : "";
    result.text = fmt::format("{}{}: {}", who, others, result.text);
  }
  return result;
}

void print_failure(const Failure& failure) {
  std::string message = fmt::format("{}: ", program_invocation_short_name);
  const std::string indent(message.size(), ' ');
  // A message may quote a name from a user's file.
  const std::string text = for_display(failure.text);
  for (const char letter : text.substr(0, text.find_last_not_of('\n') + 1)) {
    message += letter;
    if (letter == '\n') message += indent;
  }
  message += '\n';
  // One write, so that no other output lands inside it. If it fails, nobody is left to tell.
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fwrite(message.data(), 1, message.size(), stderr));
}

void end_process(const Failure& failure) {
  print_failure(failure);
  std::_Exit(static_cast<int>(failure.code));
}

}  // namespace lockstep::collectives
