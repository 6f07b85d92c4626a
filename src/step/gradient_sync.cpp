#include "step/gradient_sync.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <set>

#include "collectives/engine.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "optim/rules.hpp"
#include "step/state.hpp"
#include "step/train_step.hpp"

namespace lockstep {

std::vector<Range> GradientSync::owned_ranges(std::span<const Bucket> buckets) const {
  return {{0, buckets.back().elements.end}};
}

void GradientSync::all_reduce_counts(Elements counts) {
  const std::int64_t begin = Timeline::now();
  context_.communicator.all_reduce(counts);
  context_.timeline.all_reduce_ended(begin);
}

void GradientSync::start(const Bucket& bucket, Elements gradient, Stream& stream) {
  collectives().start(gradient, {.compression = compression_of(bucket)}, stream);
}

void GradientSync::wait(Stream& stream) {
  collectives().join(stream);
  context_.timeline.buckets_ended(collectives().endings());
}

void GradientSync::update(TrainStep& step) {
  step.enqueue_update();
}

StepResult GradientSync::finish(TrainStep& step) {
  return step.wait_for_oldest();
}

std::int64_t GradientSync::unfinished(const TrainStep& step) const {
  return step.in_flight();
}

void GradientSync::discard_unfinished(TrainStep& step) {
  while (step.in_flight() > 0) step.wait_for_oldest();
}

std::vector<StateTensor> GradientSync::replicated_state(TrainStep& step) {
  return traits_.replicates_optimizer ? optimizer_tensors(step) : std::vector<StateTensor>();
}

/// Running statistics are never compressed: their rounding error would stay in the model.
Compression GradientSync::compression_of(const Bucket& bucket) const {
  return bucket.statistics ? Compression::none : compression_;
}

namespace {

/// Each rank updates its share of every bucket, and keeps the optimizer's state only for that.
///
/// A parameter with one owner does not lie in that rank's share. So its bucket is all-reduced
/// twice: as the gradient, and as the new weights, to which each rank adds only those that it owns.
class ShardedSync final : public GradientSync {
 public:
  using GradientSync::GradientSync;

  Buffer allocate_parameters(std::size_t bytes) override { return collectives().allocate(bytes); }

  std::vector<Range> owned_ranges(std::span<const Bucket> buckets) const override {
    std::vector<Range> ranges;
    for (const Bucket& bucket : buckets) {
      const Range own = collectives().share(bucket.elements.size());
      ranges.push_back({bucket.elements.begin + own.begin, bucket.elements.begin + own.end});
    }
    return ranges;
  }

  optim::Shard shard() const override { return {context_.rank(), context_.ranks()}; }

  void attach(TrainStep& step) override {
    const std::span<const optim::Ownership> ownership = step.update().ownership();
    std::size_t first = 0;
    for (const Bucket& bucket : cut_buckets(step.replica().parameters())) {
      if (bucket.statistics) continue;
      const auto parameters = ownership.subspan(first, bucket.gradients - first);
      first = bucket.gradients;
      if (std::ranges::any_of(parameters, &optim::Ownership::has_one_owner)) {
        add_whole_bucket(bucket, parameters);
      }
    }
  }

  void start(const Bucket& bucket, Elements gradient, Stream& stream) override {
    collectives().start(
        gradient, {.scatter = !is_whole(bucket), .compression = compression_of(bucket)}, stream);
  }

  void all_reduce_norms(std::span<double> norms, Stream& stream) override {
    collectives().all_reduce(norms, stream);
  }

  void after_update(float* parameters, std::span<const Bucket> buckets, Stream& stream) override {
    context_.timeline.enter(Phase::gather);
    for (const Range range : of_other_ranks_) {
      stream.zero(parameters + range.begin, range.size() * sizeof(float));
    }
    for (const Bucket& bucket : buckets) {
      const std::span weights(parameters + bucket.elements.begin, bucket.elements.size());
      if (is_whole(bucket)) {
        collectives().start(weights, {}, stream);
      } else {
        collectives().start_gather(weights, stream);
      }
    }
    collectives().join(stream);
  }

  /// The floats are added as integers, so that the other ranks' zeros change no bit.
  void gather_state(Tensor& state) override {
    context_.communicator.all_reduce({state.bytes().data(), state.shape().elements(), DType::i32});
  }

 private:
  bool is_whole(const Bucket& bucket) const { return whole_buckets_.contains(bucket.gradients); }

  void add_whole_bucket(const Bucket& bucket, std::span<const optim::Ownership> parameters) {
    whole_buckets_.insert(bucket.gradients);
    std::int64_t begin = bucket.elements.begin;
    const auto leave_to_others = [&](std::int64_t end) {
      if (begin < end) of_other_ranks_.push_back({begin, end});
    };
    for (const optim::Ownership& parameter : parameters) {
      if (parameter.elements.empty()) continue;
      leave_to_others(parameter.elements.begin);
      begin = parameter.elements.end;
    }
    leave_to_others(bucket.elements.end);
  }

  /// The buckets that hold a parameter with one owner, by their `Bucket::gradients`.
  std::set<std::size_t> whole_buckets_;
  /// The parts of those buckets that this rank does not update.
  std::vector<Range> of_other_ranks_;
};

/// Below this many weights, sharding saves less than its two further collectives cost
/// (`bench/splitting update`).
constexpr std::int64_t fewest_sharded_weights = 1 << 19;

bool on_cpus_of_one_host(const Context& context) {
  return context.asynchronous_ranks == 0 && Communicator::Impl::of(context.communicator).one_host();
}

/// The weights' all-gather cannot overlap backward as the gradient's does. That costs nothing only
/// between the CPUs of one host, which do the copying themselves either way. A costly rule repays
/// it anywhere.
bool sharding_is_faster(const Context& context, const Program& training,
                        std::span<const optim::Assignment> rules) {
  if (std::ranges::any_of(rules, &optim::Assignment::is_costly)) return true;
  std::int64_t weights = 0;
  for (const NamedValue& gradient : training.gradients) {
    weights += training.types[gradient.value].shape.elements();
  }
  return on_cpus_of_one_host(context) && weights >= fewest_sharded_weights;
}

/// The fused updates give the same bits on any number of threads. A recorded rule may use any
/// kernel, and those do not.
bool ranks_round_alike(const Context& context, std::span<const optim::Assignment> rules) {
  const auto computes_as_rank_0 = [&](const RankInfo& rank) {
    return !rank.gpu.empty() || rank.threads == context.roster.front().threads;
  };
  return context.same_arithmetic && (std::ranges::none_of(rules, &optim::Assignment::is_recorded) ||
                                     std::ranges::all_of(context.roster, computes_as_rank_0));
}

/// The reasons why `option` cannot be combined with each of three others. Compression is allowed
/// where it has none.
struct Exclusions {
  std::string_view option;
  std::string_view sync_batch_norm;
  std::string_view sharded;
  std::string_view compression;
};

[[noreturn]] void reject_pair(std::string_view option, std::string_view other,
                              std::string_view reason) {
  reject("{} cannot be used with {}: {}.\nLeave one of the two out.", option, other, reason);
}

void check_exclusions(const TrainerOptions& options, const Exclusions& why) {
  if (options.batch_norm == BatchNorm::sync) {
    reject_pair(why.option, "`TrainerOptions::batch_norm = BatchNorm::sync`", why.sync_batch_norm);
  }
  if (options.update == UpdateMode::sharded) {
    reject_pair(why.option, "`TrainerOptions::update = UpdateMode::sharded`", why.sharded);
  }
  if (options.compression != Compression::none && !why.compression.empty()) {
    reject_pair(why.option, "`TrainerOptions::compression`", why.compression);
  }
}

void check_exact_options(Context& context, const TrainerOptions& options) {
  constexpr std::string_view exact = "`TrainerOptions::exact`";
  if (options.micro_batch < 1) {
    reject(
        "exact training needs a micro-batch, which is its unit of work.\nSet "
        "`TrainerOptions::micro_batch`.");
  }
  check_exclusions(
      options, {exact, "each micro-batch is computed alone", "the norms would depend on the shares",
                "each rank would round its own part"});
  if (options.sync_every > 1) {
    reject_pair(exact, "`TrainerOptions::sync_every`",
                "the steps that ranks take alone depend on their number");
  }
  if (options.staleness > 0) {
    reject_pair(exact, "`TrainerOptions::staleness`", "delayed gradients are summed in f32");
  }
  if (!context.same_arithmetic) {
    reject(
        "{} needs ranks that round alike, and these differ in build or device.\nStart one program "
        "on one kind of device.",
        exact);
  }
  std::array threads{context.device->asynchronous() ? 1 : context.threads};
  context.communicator.all_reduce(threads, Reduction::max);
  if (threads[0] > 1) {
    reject(
        "{} computes each micro-batch on one thread, and a rank has {}.\nUse "
        "`StrategyOptions::threads = 1`, and more ranks or `run_on_threads` for more cores.",
        exact, threads[0]);
  }
}

std::unique_ptr<GradientSync> choose_outer_rounds(Context& context, const TrainerOptions& options,
                                                  OuterOptimizer outer) {
  check_exclusions(options, {"`TrainerOptions::sync_every`", "ranks do not meet within a step",
                             "a rank that steps alone updates every weight", ""});
  if (options.staleness > options.sync_every) {
    reject(
        "`TrainerOptions::staleness = {}` is longer than a round of `TrainerOptions::sync_every = "
        "{}`, so a fragment would leave again before it is back.\nGive a staleness of at most {}, "
        "or longer rounds.",
        options.staleness, options.sync_every, options.sync_every);
  }
  context.print(fmt::format(
      "an outer optimizer (rate {}, momentum {}) joins the ranks' changes every {} steps, {} late: "
      "the training depends on the ranks",
      outer.lr, outer.momentum, options.sync_every, plural(options.staleness, "step")));
  return make_outer_rounds(context, options, outer);
}

std::unique_ptr<GradientSync> choose_delayed_gradients(Context& context,
                                                       const TrainerOptions& options,
                                                       bool round_alike) {
  check_exclusions(options, {"`TrainerOptions::staleness`", "every step would wait for its sums",
                             "every step would wait for the other ranks' weights", ""});
  if (!round_alike) {
    reject(
        "delayed gradients need ranks that round alike, and these differ in {}.\nGive "
        "`TrainerOptions::sync_every` more than 1, or leave `TrainerOptions::staleness` out.",
        context.same_arithmetic ? "threads" : "build or device");
  }
  context.print(fmt::format("each gradient is applied {} after it was computed{}",
                            plural(options.staleness, "step"),
                            options.compression == Compression::none
                                ? ""
                                : ", and rounded to bf16 in messages: the training depends on the "
                                  "ranks"));
  return make_delayed_gradients(context, options);
}

/// These suit rounds of some tens of steps (`bench/splitting stale`).
constexpr OuterOptimizer default_outer_optimizer{.lr = 1, .momentum = 0.5};
/// Each step of staleness takes a buffer and some collectives under way.
constexpr std::int64_t most_staleness = 1000;

}  // namespace

std::optional<OuterOptimizer> outer_optimizer_of(const TrainerOptions& options) {
  if (options.staleness < 0 || options.staleness > most_staleness) {
    reject("`TrainerOptions::staleness` is {}, but must be from 0 to {}", options.staleness,
           most_staleness);
  }
  const bool is_given = options.outer_lr || options.outer_momentum;
  if (is_given && options.sync_every == 1) {
    reject("`TrainerOptions::{}` needs rounds.\nGive `TrainerOptions::sync_every` more than 1.",
           options.outer_lr ? "outer_lr" : "outer_momentum");
  }
  if (options.sync_every <= 1 || (options.staleness == 0 && !is_given)) return std::nullopt;
  const OuterOptimizer outer{options.outer_lr.value_or(default_outer_optimizer.lr),
                             options.outer_momentum.value_or(default_outer_optimizer.momentum)};
  if (!(outer.lr > 0 && outer.lr <= std::numeric_limits<float>::max())) {
    reject("`TrainerOptions::outer_lr` is {}, but must be a number above 0", outer.lr);
  }
  if (!(outer.momentum >= 0 && outer.momentum < 1)) {
    reject("`TrainerOptions::outer_momentum` is {}, but must be at least 0 and below 1",
           outer.momentum);
  }
  return outer;
}

BatchNorm batch_norm_of(const TrainerOptions& options) {
  const bool apart = options.micro_batch > 0 || options.sync_every > 1 || options.staleness > 0;
  return options.batch_norm.value_or(apart ? BatchNorm::local : BatchNorm::sync);
}

std::unique_ptr<GradientSync> choose_gradient_sync(Context& context, const Program& training,
                                                   const optim::Optimizer& optimizer,
                                                   const TrainerOptions& options) {
  if (options.exact) check_exact_options(context, options);
  if (const auto outer = outer_optimizer_of(options)) {
    return choose_outer_rounds(context, options, *outer);
  }
  if (options.sync_every > 1) {
    check_exclusions(options,
                     {"`TrainerOptions::sync_every`", "ranks do not meet within a step",
                      "a rank that steps alone updates every weight",
                      "the ranks exchange weights, and bf16 would lose their small changes"});
    context.print(
        fmt::format("ranks average their weights every {} steps: the training depends on the ranks",
                    options.sync_every));
    return make_local_sgd(context, options.sync_every);
  }

  GradientSync::Traits traits{
      .ranks_in_step = context.ranks(),
      .could_send_less = !options.exact && options.compression == Compression::none};
  std::vector<optim::Assignment> rules = optim::assign(optimizer, training);
  std::erase_if(rules, [](const optim::Assignment& rule) { return rule.parameters.empty(); });
  const bool round_alike = ranks_round_alike(context, rules);
  if (options.staleness > 0) return choose_delayed_gradients(context, options, round_alike);
  if (options.exact || context.ranks() == 1) {
    return std::make_unique<GradientSync>(context, Compression::none, traits);
  }
  // Ranks that round differently stay identical only if each weight is updated by one of them.
  const bool sharded = options.update == UpdateMode::automatic
                           ? !round_alike || sharding_is_faster(context, training, rules)
                           : options.update == UpdateMode::sharded;
  if (!round_alike) {
    context.print(fmt::format(
        "the ranks differ in {}, so {}", context.same_arithmetic ? "threads" : "build or device",
        sharded ? "each weight is updated by one of them"
                : "with `TrainerOptions::update = UpdateMode::replicated` they may come apart"));
  }
  if (options.compression != Compression::none) {
    context.print(fmt::format(
        "gradients are rounded to bf16 in messages{}: the training depends on the ranks",
        on_cpus_of_one_host(context) ? ", though not in shared memory" : ""));
  }
  if (!sharded) return std::make_unique<GradientSync>(context, options.compression, traits);
  traits.replicates_optimizer = false;
  traits.memory_note = "; the update is sharded";
  return std::make_unique<ShardedSync>(context, options.compression, traits);
}

}  // namespace lockstep
