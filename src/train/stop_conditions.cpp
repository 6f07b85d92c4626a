#include "train/stop_conditions.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <memory>

#include <fmt/core.h>

#include "core/system.hpp"
#include "runtime/agreement.hpp"
#include "runtime/process.hpp"

namespace lockstep {
namespace {

struct StopReason {
  std::uint16_t request;
  Ending ending;
  const char* cause;
};

/// A person's wish comes first, since batch scripts restart a job for the other reasons.
constexpr std::array stop_reasons{
    StopReason{request::stop_file, Ending::request, "a stop was requested"},
    StopReason{request::interrupt, Ending::interrupt, "interrupted (SIGINT)"},
    StopReason{request::terminate, Ending::signal, "received SIGTERM"},
    StopReason{request::user_signal, Ending::signal, "received SIGUSR1"},
    StopReason{request::hangup, Ending::signal,
               "lost its terminal or its reader (SIGHUP or SIGPIPE)"},
    StopReason{request::max_time, Ending::time, "the job's time is up"},
    StopReason{request::time_limit, Ending::time, "SLURM's time limit is near"}};

MaybeStop stop_for(std::uint16_t requests) {
  for (const StopReason& reason : stop_reasons) {
    if ((requests & reason.request) == 0) continue;
    return Stop{reason.ending, reason.cause, /*is_urgent=*/true,
                /*is_from_outside=*/(requests & ~(request::max_time | request::save)) != 0};
  }
  return {};
}

std::uint16_t request_of(int signal) {
  if (signal == SIGINT) return request::interrupt;
  if (signal == SIGTERM) return request::terminate;
  if (signal == SIGUSR1) return request::user_signal;
  return signal == SIGHUP || signal == SIGPIPE ? request::hangup : 0;
}

/// A longer time would overflow the clock.
std::chrono::steady_clock::time_point from_now(std::chrono::milliseconds time) {
  return std::chrono::steady_clock::now() +
         std::min<std::chrono::milliseconds>(time, std::chrono::years(10));
}

std::optional<std::chrono::seconds> ask_squeue(std::int64_t job) {
  // A busy controller fails to answer now and then.
  const std::string command = fmt::format(
      "ask() {{ timeout -s KILL 10 squeue -h -j {} -o '%A %L' 2>/dev/null; }}; ask || ask || ask",
      job);
  const auto close = [](std::FILE* pipe) { pclose(pipe); };
  const std::unique_ptr<std::FILE, decltype(close)> answer(popen(command.c_str(), "re"), close);
  // The id of a job array's last task also lists its siblings.
  const std::string ours = fmt::format("{} ", job);
  std::array<char, 64> buffer{};
  while (answer && std::fgets(buffer.data(), buffer.size(), answer.get()) != nullptr) {
    std::string_view line = buffer.data();
    line = line.substr(0, line.find('\n'));
    if (line.starts_with(ours)) return parse_slurm_time(line.substr(ours.size()));
  }
  return std::nullopt;
}

/// How long SLURM lets this job go on, if there is a limit and SLURM tells it. Before SLURM 23.02
/// that takes squeue, and up to half a minute.
std::optional<std::chrono::seconds> slurm_time_left() {
  const std::int64_t end = number_in_environment("SLURM_JOB_END_TIME").value_or(0);
  // An end in the past was moved after the job had started.
  if (const std::time_t now = std::time(nullptr); end > now) {
    return std::chrono::seconds(std::min<std::int64_t>(end - now, UINT32_MAX));
  }
  const std::optional<std::int64_t> job = number_in_environment("SLURM_JOB_ID");
  return job && *job >= 0 ? ask_squeue(*job) : std::nullopt;
}

}  // namespace

Stop Stop::for_failure(const std::string& failure, const std::string& remedy) {
  Stop stop =
      for_error(Error("training has failed: " + failure + ".\n" + remedy), "training has failed");
  stop.failure = failure;
  return stop;
}

StopConditions::StopConditions(Context& context, const FitOptions& options, const RunFolder* folder)
    : communicator_(context.communicator), stop_at_step_(options.stop_at_step), folder_(folder) {
  using namespace std::chrono_literals;
  if (options.max_time) max_time_ = from_now(*options.max_time);
  if (options.out.empty()) return;
  on_rank_0(communicator_, Wait::for_disk, [&] {
    // A program that only embeds Lockstep plans its own time.
    const auto left = process::is_owned() ? slurm_time_left() : std::nullopt;
    if (!left) return;
    // The margin is for a step and a save.
    time_limit_ = from_now(*left - std::clamp<std::chrono::seconds>(*left / 10, 15s, 5min));
  });
}

std::uint16_t StopConditions::requests() const {
  const Clock::time_point now = Clock::now();
  return request_of(signals_.caught()) | (now >= max_time_ ? request::max_time : 0) |
         (now >= time_limit_ ? request::time_limit : 0) |
         (folder_ != nullptr && folder_->lock().stop_requested() ? request::stop_file : 0);
}

MaybeStop StopConditions::decide(const StepInfo& step, std::uint16_t received,
                                 bool before_evaluation) const {
  // A round's requests are from when it began, which may be long ago.
  const bool asks_again = before_evaluation || step.span > 1;
  MaybeStop stop = stop_for(received | (asks_again ? gather_requests() : 0));
  // After the last step, only an evaluation is left that could be put off.
  if (step.is_last && !(stop && before_evaluation)) return {};
  if (!step.includes(stop_at_step_)) return stop;
  if (!stop) stop.emplace();
  stop->ending = Ending::step;
  stop->cause = "the step to stop at is reached";
  return stop;
}

MaybeStop StopConditions::poll() const {
  return stop_for(gather_requests());
}

/// A maximum over the ranks for each bit makes their union.
std::uint16_t StopConditions::gather_requests() const {
  const std::uint16_t own = requests();
  std::array<std::int32_t, 16> bits{};
  for (std::size_t bit = 0; bit < bits.size(); ++bit) bits[bit] = own & 1 << bit;
  communicator_.all_reduce(bits, Reduction::max);
  std::uint16_t all = 0;
  for (const std::int32_t bit : bits) all |= bit;
  return all;
}

std::optional<std::chrono::seconds> parse_slurm_time(std::string_view text) {
  std::chrono::seconds total(0);
  for (const std::int64_t unit : {1, 60, 3600, 24 * 3600}) {
    const std::size_t separator = text.find_last_of(":-");
    const std::string_view digits = text.substr(separator + 1);
    std::uint32_t count = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
    if (error != std::errc() || end != digits.end()) break;
    total += std::chrono::seconds(count * unit);
    if (separator == std::string_view::npos) return total;
    text = text.substr(0, separator);
  }
  return std::nullopt;
}

}  // namespace lockstep
