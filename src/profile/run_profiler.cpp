#include "profile/run_profiler.hpp"

#include <array>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {

ScopedTimer::~ScopedTimer() {
  const std::int64_t end = Timeline::now();
  timeline_.add({.begin = begin_, .end = end, .phase = phase_});
  total_ += end - begin_;
}

RunProfiler::RunProfiler(Context& context, bool trace, bool profile, bool ranks_meet)
    : context_(context), steps_(context.communicator, context.asynchronous_ranks > 0, ranks_meet) {
  if (trace) tracer_.emplace(context.communicator, context.timeline);
  if (profile) operations_.emplace(context.timeline);
}

void RunProfiler::begin_step() {
  between_steps_ = all_;
  if (operations_ && count_ <= untimed_steps) operations_->clear();
  context_.timeline.begin_step();
}

void RunProfiler::end_step(std::int64_t number, std::int64_t steps, std::int64_t examples,
                           std::int64_t own_examples) {
  context_.timeline.end_step(number);
  const StepTimes& times = context_.timeline.last_step();
  seconds_ += times.total;
  step_seconds_.add(times.total / static_cast<double>(steps));
  examples_ += examples;
  // The first steps stand for the run only until there is a later one.
  if (count_++ <= untimed_steps) steps_.clear();
  steps_.add(times, steps, own_examples);
  if (operations_) operations_->add(times, steps);
}

std::optional<Speed> RunProfiler::finish() {
  if (count_ == 0) return std::nullopt;
  duration_ = Timeline::now() - start_;
  std::array slowest{step_seconds_.value(), seconds_};
  context_.communicator.all_reduce(slowest, Reduction::max);
  breakdown_ = steps_.finish();
  return Speed{1000 * slowest[0], static_cast<double>(examples_) / slowest[1], breakdown_->split};
}

void RunProfiler::save_trace(const std::filesystem::path& folder) {
  if (!breakdown_ || !tracer_) return;
  const Trace trace = tracer_->collect();
  save([&] { return write_trace(trace, context_.communicator.hosts(), folder); });
}

void RunProfiler::report(JobTraits job, const std::filesystem::path& folder) {
  if (!breakdown_) return;
  if (operations_) report_operations(folder);
  job.hosts = context_.communicator.hosts();
  // Counting the targets takes one blocking all-reduce, and a batch norm takes one in each pass.
  job.synchronized_batch_norm = context_.timeline.all_reduces() > 1;
  job.may_profile = !operations_ && context_.asynchronous_ranks == 0;
  job.would_gain_from_bf16 = context_.would_gain_from_bf16;
  job.evaluation = static_cast<double>(between_steps_.evaluation) / static_cast<double>(duration_);
  job.checkpoints =
      static_cast<double>(between_steps_.checkpoints) / static_cast<double>(duration_);
  for (const std::string& line : advice(*breakdown_, job)) context_.print(line);
}

void RunProfiler::report_operations(const std::filesystem::path& folder) {
  // All ranks measure at once, since those that share cores or memory also do so in a step.
  context_.communicator.barrier();
  const PeakRates peak = context_.device->measure_peak_rates();
  const std::vector<ProfileRow> rows = operations_->rows();
  const std::int64_t steps = operations_->steps();
  context_.print(fmt::format("rank 0's operations, over {}:", plural(steps, "step")));
  for (const std::string& line : tabulate(rows)) context_.print(line);
  context_.print(
      fmt::format("{:>31.1f} {:7.1f}  the peak rates of its {}; Winograd and caches can pass them",
                  peak.gflops, peak.gb_per_second, plural(context_.threads, "thread")));
  if (folder.empty()) return;
  save([&] {
    io::write_atomically(folder / "profile.json", profile_json(rows, steps, peak));
    return "the whole profile is in " + (folder / "profile.json").string();
  });
}

/// The run is safe by now, so a file that cannot be written does not fail it.
void RunProfiler::save(const std::function<std::string()>& write) {
  on_rank_0(context_.communicator, Wait::for_disk, [&] {
    try {
      context_.print(write());
    } catch (const std::runtime_error& error) {
      context_.print(fmt::format("the run is saved, but not its timings: {}", error.what()));
    }
  });
}

}  // namespace lockstep
