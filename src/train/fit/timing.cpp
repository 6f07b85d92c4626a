#include "train/fit/timing.hpp"

#include <array>
#include <functional>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/atomic_file.hpp"
#include "train/checkpoints/patience.hpp"
#include "train/fit/median.hpp"
#include "train/fit/run_folder.hpp"
#include "train/internals.hpp"
#include "train/timeline/blame.hpp"
#include "train/timeline/profile.hpp"
#include "train/timeline/trace.hpp"

namespace lockstep {

struct Timing::Records {
  const Trainer& trainer;
  const FitOptions& options;
  const Steps& steps;
  const RunFolder* folder;
  const Strategy& strategy = trainer.strategy();
  Communicator& communicator = strategy.communicator();
  Timeline& timeline = timeline_of(strategy);

  /// Whether any rank's device is.
  bool asynchronous = false;
  std::optional<Tracer> tracer;
  std::optional<Profile> profile;
  /// Once the job has taken its last step, if it took any.
  std::optional<Account> account;
  /// In nanoseconds: the whole run, and its pauses.
  std::int64_t duration = 0;
  std::int64_t evaluation = 0;
  std::int64_t checkpoints = 0;
};

namespace {

using Records = Timing::Records;

class StepTimer final : public FitObserver {
 public:
  explicit StepTimer(Records& records)
      : records_(records), ledger_(records.communicator, records.asynchronous) {}

  void on_start(FitState& /*state*/) override { start_ = Timeline::now(); }

  std::uint16_t before_step() override {
    if (count_ > 0 && count_ <= settling_steps && records_.profile) records_.profile->clear();
    examples_before_ = records_.steps.own_examples();
    records_.timeline.begin_step();
    return 0;
  }

  void after_step(FitState& state) override {
    records_.timeline.end_step(state.step.number);
    const StepTimes& times = records_.timeline.last_step();
    const std::int64_t span = state.step.span;
    total_ += times.total;
    median_.add(times.total / static_cast<double>(span));
    examples_ += state.last.examples;
    // The first steps stand for the run only until there is a later one.
    if (count_++ <= settling_steps) ledger_.clear();
    ledger_.add(times, span, records_.steps.own_examples() - examples_before_);
    if (records_.profile) records_.profile->add(times, span);
  }

  void on_finish(FitState& state) override {
    if (count_ == 0) return;
    records_.duration = Timeline::now() - start_;
    std::array times{median_.value(), total_};
    records_.communicator.all_reduce(times, Reduction::max);
    const auto [median, total] = times;
    state.result.median_step_ms = 1000 * median;
    state.result.examples_per_second = static_cast<double>(examples_) / total;
    state.result.step_split_ms = records_.account.emplace(ledger_.close()).split;
  }

 private:
  Records& records_;
  Ledger ledger_;
  std::int64_t start_ = 0;
  std::int64_t count_ = 0;
  double total_ = 0;
  Median median_;
  std::int64_t examples_ = 0;
  std::int64_t examples_before_ = 0;
};

class Charged final : public FitObserver {
 public:
  Charged(Records& records, Phase phase, std::unique_ptr<FitObserver> inner)
      : timeline_(records.timeline),
        total_(phase == Phase::evaluation ? records.evaluation : records.checkpoints),
        phase_(phase),
        inner_(std::move(inner)) {}

  void on_start(FitState& state) override { inner_->on_start(state); }
  std::uint16_t before_step() override { return inner_->before_step(); }
  bool needs_rest_after(const FitStep& step) const override {
    return inner_->needs_rest_after(step);
  }
  void after_step(FitState& state) override { inner_->after_step(state); }
  /// No option makes the pauses at the run's end rarer, so they are traced and not counted.
  void review(FitState& state) override {
    const std::int64_t pause = time(&FitObserver::review, state);
    if (!state.step.is_last) total_ += pause;
  }
  void on_finish(FitState& state) override { time(&FitObserver::on_finish, state); }

 private:
  /// A call that returns sooner has found nothing to do.
  static constexpr std::int64_t shortest_span = 20'000;

  std::int64_t time(void (FitObserver::*event)(FitState&), FitState& state) {
    const std::int64_t begin = Timeline::now();
    (*inner_.*event)(state);
    const std::int64_t end = Timeline::now();
    if (end - begin >= shortest_span) timeline_.add({.begin = begin, .end = end, .phase = phase_});
    return end - begin;
  }

  Timeline& timeline_;
  std::int64_t& total_;
  Phase phase_;
  std::unique_ptr<FitObserver> inner_;
};

class Closing final : public FitObserver {
 public:
  explicit Closing(const Records& records) : records_(records) {}

  void on_finish(FitState& state) override {
    if (!records_.account) return;
    if (records_.tracer) save_trace();
    if (state.fault) return;
    if (records_.profile) show_profile();
    for (const std::string& line : explain(*records_.account, traits())) print(line);
  }

 private:
  JobTraits traits() const {
    const TrainerOptions& chosen = records_.trainer.options();
    const FitOptions& options = records_.options;
    const bool plain_sums = !chosen.exact && chosen.sync_every == 1;
    const auto part = [&](std::int64_t pause) {
      return static_cast<double>(pause) / static_cast<double>(records_.duration);
    };
    return {.hosts = records_.communicator.hosts(),
            // A census meets once, and a norm does so in both passes.
            .synchronized_batch_norm = records_.timeline.meetings() > 1,
            .may_balance = !options.balance && options.shard_by == data::ShardBy::example,
            .may_compress = plain_sums && chosen.compression == Compression::none,
            .may_sync_less = plain_sums && chosen.compression == Compression::none,
            .may_profile = !records_.profile && !records_.asynchronous,
            .evaluation = part(records_.evaluation),
            .checkpoints = part(records_.checkpoints)};
  }

  void save_trace() const {
    const Trace trace = records_.tracer->collect();
    save([&](const std::filesystem::path& folder) {
      return write_trace(trace, records_.communicator.hosts(), folder);
    });
  }

  void show_profile() const {
    // All at once, since ranks that share cores or memory also do so in a step.
    records_.communicator.barrier();
    const Ceilings ceilings = device_of(records_.strategy).measure_ceilings();
    const std::vector<ProfileRow> rows = records_.profile->rows();
    const std::int64_t steps = records_.profile->steps();
    print(fmt::format("rank 0's operations, over {}:", plural(steps, "step")));
    for (const std::string& line : tabulate(rows)) print(line);
    print(fmt::format(
        "{:>31.1f} {:7.1f}  the ceilings of its {}; Winograd and caches can pass them",
        ceilings.gflops, ceilings.gb_per_second, plural(records_.strategy.threads(), "thread")));
    save([&](const std::filesystem::path& folder) {
      io::write_atomically(folder / "profile.json", profile_json(rows, steps, ceilings));
      return "the whole profile is in " + (folder / "profile.json").string();
    });
  }

  /// The run is safe by now, so a file that cannot be written does not fail it.
  void save(const std::function<std::string(const std::filesystem::path&)>& write) const {
    std::string line;
    patiently_on_rank_0(records_.communicator, [&] {
      try {
        if (records_.folder != nullptr) line = write(records_.folder->path());
      } catch (const std::runtime_error& error) {
        line = fmt::format("the run is saved, but not its timings: {}", error.what());
      }
    });
    if (!line.empty()) print(line);
  }

  void print(std::string_view line) const { records_.strategy.print(line); }

  const Records& records_;
};

}  // namespace

Timing::Timing(const Trainer& trainer, const FitOptions& options, const Steps& steps,
               const RunFolder* folder)
    : records_(new Records{trainer, options, steps, folder}) {
  Records& records = *records_;
  std::array<std::int64_t, 4> any{device_of(records.strategy).asynchronous(), options.trace,
                                  options.profile, folder != nullptr};
  records.communicator.all_reduce(any, Reduction::max);
  const auto [asynchronous, trace, profile, has_folder] = any;
  if (trace != 0 && has_folder == 0) {
    reject("a trace goes into the run's folder, and this run has none.\nSet FitOptions::out.");
  }
  if (profile != 0 && asynchronous != 0) {
    reject(
        "--profile times operations on the host, which for a GPU only enqueues them.\nRun the job "
        "under Nsight Systems, or use --device cpu.");
  }
  records.asynchronous = asynchronous != 0;
  if (trace != 0) records.tracer.emplace(records.communicator, records.timeline);
  if (profile != 0) records.profile.emplace(records.timeline);
}

Timing::~Timing() = default;

std::unique_ptr<FitObserver> Timing::time_steps() {
  return std::make_unique<StepTimer>(*records_);
}

std::unique_ptr<FitObserver> Timing::charge(Phase phase, std::unique_ptr<FitObserver> observer) {
  return std::make_unique<Charged>(*records_, phase, std::move(observer));
}

std::unique_ptr<FitObserver> Timing::report() {
  return std::make_unique<Closing>(*records_);
}

}  // namespace lockstep
