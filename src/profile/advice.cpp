#include "profile/advice.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include <fmt/ranges.h>

#include "core/text.hpp"

namespace lockstep {
namespace {

/// A smaller part of a step, or of the run, is not worth a user's effort.
constexpr double notable = 0.1;
/// Fewer steps show only noise and warm-up.
constexpr std::int64_t fewest_steps = 5;

using Lines = std::vector<std::string>;

/// Three digits, and no exponent.
std::string format_ms(double ms) {
  return fmt::format("{:.{}f} ms", ms, ms < 0.9995 ? 3 : ms < 9.995 ? 2 : ms < 99.95 ? 1 : 0);
}

std::string to_try(const Lines& remedies) {
  if (remedies.size() == 1) return "try " + remedies[0];
  return fmt::format("try {}, or {}", fmt::join(remedies.begin(), remedies.end() - 1, ", "),
                     remedies.back());
}

class Advisor {
 public:
  Advisor(const TimeBreakdown& breakdown, const JobTraits& job)
      : breakdown_(breakdown),
        job_(job),
        split_(breakdown.split),
        knows_communication_(!std::isnan(split_.communication)),
        step_(split_.input + split_.compute +
              (knows_communication_ ? split_.communication + split_.waiting : 0)) {}

  std::string split() const {
    std::string line =
        fmt::format("a step took {}: input {}", format_ms(step_), part(split_.input));
    if (!knows_communication_)
      return line + ", compute, communication and waiting " + part(split_.compute);
    line += ", compute " + part(split_.compute);
    if (breakdown_.ranks.size() == 1) return line;
    return fmt::format("{}, communication {}, waiting {}", line, part(split_.communication),
                       part(split_.waiting));
  }

  Lines bottleneck() const {
    if (breakdown_.steps < fewest_steps) {
      return {fmt::format("that is from {}, too few to say what to try",
                          plural(breakdown_.steps, "step"))};
    }
    const double worst = knows_communication_
                             ? std::max({split_.input, split_.communication, split_.waiting})
                             : split_.input;
    if (worst < notable * step_) return compute();
    if (worst == split_.input) return input();
    return worst == split_.communication ? communication() : waiting();
  }

 private:
  Lines compute() const {
    if (!knows_communication_) {
      return {"the input keeps up. The host cannot time a GPU's work: Nsight Systems splits it"};
    }
    Lines lines{
        fmt::format("compute is the bottleneck: more ranks should speed the job up{}",
                    job_.may_profile ? ", and `FitOptions::profile` shows each operation" : "")};
    if (job_.would_gain_from_bf16) {
      lines.emplace_back(
          "try `StrategyOptions::precision = Precision::bf16`, which this processor multiplies "
          "faster");
    }
    return lines;
  }

  Lines input() const {
    const auto [least, most] = std::ranges::minmax_element(ranks(), {}, &RankTimes::mean_input_ms);
    const bool is_one_rank =
        2 * mean_of_others(most, &RankTimes::mean_input_ms) < most->mean_input_ms && least != most;
    if (!is_one_rank) {
      return {"input is the bottleneck: steps wait for their batches to be read",
              "try the data on a local disk, less work for each example, or more cores "
              "and `StrategyOptions::threads` for each rank"};
    }
    return {fmt::format("input is the bottleneck: {} waits {} for a batch, and the others for it",
                        name_of(most), format_ms(most->mean_input_ms)),
            "try the data on that host's own disk, and check what else uses its disk and cores"};
  }

  Lines communication() const {
    const bool one_host = std::ranges::count(job_.hosts, job_.hosts[0]) == std::ssize(job_.hosts);
    Lines remedies{"a larger `FitOptions::batch_size`"};
    if (job_.could_send_less && !one_host)
      remedies.emplace_back("`TrainerOptions::compression = Compression::bf16`");
    if (job_.synchronized_batch_norm)
      remedies.emplace_back("`TrainerOptions::batch_norm = BatchNorm::local`");
    if (job_.could_send_less) remedies.emplace_back("`TrainerOptions::sync_every = 8`");
    remedies.emplace_back(one_host ? "fewer ranks"
                                   : "a faster link (train_app doctor measures it)");
    return {fmt::format("communication is the bottleneck: {} of all-reduce a step is not "
                        "overlapped with backward",
                        format_ms(split_.communication)),
            to_try(remedies)};
  }

  Lines waiting() const {
    const auto slowest = std::ranges::max_element(ranks(), {}, &RankTimes::median_compute_ms);
    const double others = mean_of_others(slowest, &RankTimes::median_compute_ms);
    const auto count = static_cast<double>(ranks().size());
    // This is how long the mean rank would wait if the slowest were the only cause.
    const double explained = (slowest->median_compute_ms - others) * (count - 1) / count;
    if (2 * explained < split_.waiting) return jitter();

    const std::string cause =
        fmt::format("waiting is the bottleneck: {} computes for {} a step, and the others for {}",
                    name_of(slowest), format_ms(slowest->median_compute_ms), format_ms(others));
    // A larger share of the batch may explain most of its extra time.
    const double fair = mean_of_others(slowest, &RankTimes::mean_examples);
    if (job_.may_balance && 2 * (slowest->mean_examples - fair) * others >=
                                (slowest->median_compute_ms - others) * fair) {
      return {cause,
              fmt::format(
                  "it has more examples: try a `FitOptions::batch_size` that is a multiple of {}",
                  ranks().size())};
    }
    return {cause, fmt::format("{}check what else runs on that rank's cores",
                               job_.may_balance ? "try `FitOptions::balance`, and " : "")};
  }

  Lines jitter() const {
    Lines remedies{"cores that each rank has to itself (train_app doctor shows them)",
                   "a larger `FitOptions::batch_size`"};
    if (job_.synchronized_batch_norm)
      remedies.emplace_back("`TrainerOptions::batch_norm = BatchNorm::local`");
    return {"waiting is the bottleneck: no rank is always slow, but some rank is often late",
            to_try(remedies)};
  }

  using Rank = std::vector<RankTimes>::const_iterator;

  const std::vector<RankTimes>& ranks() const { return breakdown_.ranks; }

  double mean_of_others(Rank one, double RankTimes::*figure) const {
    double sum = 0;
    for (auto rank = ranks().begin(); rank != ranks().end(); ++rank) {
      if (rank != one) sum += (*rank).*figure;
    }
    return sum / std::max(static_cast<double>(ranks().size()) - 1, 1.0);
  }

  std::string name_of(Rank rank) const { return name_of_rank(job_.hosts, rank - ranks().begin()); }

  std::string part(double ms) const { return fmt::format("{:.0f}%", 100 * ms / step_); }

  const TimeBreakdown& breakdown_;
  const JobTraits& job_;
  const StepSplit& split_;
  bool knows_communication_;
  double step_;
};

}  // namespace

std::vector<std::string> advice(const TimeBreakdown& breakdown, const JobTraits& job) {
  const Advisor advisor(breakdown, job);
  Lines lines = advisor.bottleneck();
  lines.insert(lines.begin(), advisor.split());

  Lines pauses;
  const auto note = [&](double part, std::string_view what, std::string_view option) {
    if (part < notable) return;
    pauses.push_back(
        fmt::format("{} took {:.0f}% of the run: try a larger {}", what, 100 * part, option));
  };
  note(job.evaluation, "evaluation", "`FitOptions::eval_every`");
  note(job.checkpoints, "checkpoints", "`CheckpointOptions::steps`");
  if (!pauses.empty()) lines.push_back(fmt::format("{}", fmt::join(pauses, "; ")));
  return lines;
}

}  // namespace lockstep
