// However a job is split, it trains as one plain rank does. Each case draws a network, an
// optimizer and two ways to split the work, stops the first job in mid-run, and resumes with the
// second. LOCKSTEP_CASES=FIRST-LAST runs other cases than the quick share.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <fmt/ranges.h>

#include "collectives/threads/thread_job.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/random_network.hpp"

namespace lockstep::test {
namespace {

/// The two kinds other than `synchronous` are fixed for a whole run.
enum class Kind : std::uint8_t { synchronous, exact, local_sgd };

/// What may change when a run resumes.
struct Split {
  std::vector<std::string> hosts{"a"};
  UpdateMode update = UpdateMode::replicated;
  std::int64_t micro_batch = 0;
  int threads = 1;
  CommunicatorOptions communicator;
};

struct Case {
  Kind kind = Kind::synchronous;
  NetworkLimits limits;
  RandomNetwork network;
  optim::Optimizer optimizer;
  TrainerOptions trainer;
  FitOptions fit;
  Split first;
  Split second;
};

/// An optimizer of a user's that needs whole rows, and keeps a number for each.
void scale_rows(optim::Parameter& p) {
  const Shape shape = p.weight.shape();
  const Value rows = nn::reshape(p.gradient, {shape[0], -1});
  Value& square = p.state("rows", {shape[0], 1});
  square = 0.9 * square + 0.1 * nn::mean(nn::square(rows), 1, nn::keepdim);
  p.weight -=
      p.lr * (nn::reshape(rows / (nn::sqrt(square) + 1e-2), shape) + p.weight_decay * p.weight);
}

constexpr int single_optimizers = std::variant_size_v<optim::Single>;

/// Adam's usual epsilon would turn the rounding of a vanishing gradient into a whole step.
optim::Single draw_single(Dice& dice, std::int64_t choice) {
  const double decay = dice.pick({0.0, 0.05});
  switch (choice) {
    case 0: {
      const double momentum = dice.pick({0.0, 0.9, 0.9});
      return optim::Sgd{0.003, momentum, decay, momentum > 0 && dice.one_in(2)};
    }
    case 1:
      return optim::AdamW{.lr = 1e-3, .epsilon = 1e-2, .weight_decay = decay};
    case 2:
      return optim::Lars{.lr = 0.01, .weight_decay = decay, .trust = 0.1};
    case 3:
      return optim::Lamb{.lr = 3e-3, .epsilon = 1e-2, .weight_decay = decay};
    case 4:
      return optim::Adam{.lr = 1e-3, .epsilon = 1e-2, .weight_decay = decay};
    case 5:
      return optim::Muon{.lr = 1e-3, .weight_decay = decay, .epsilon = 1e-2};
    default:
      return optim::Custom{"scaled rows", 1e-3, decay, scale_rows};
  }
}

/// Only SGD is linear in the gradient, as the comparison of local SGD needs.
optim::Optimizer draw_optimizer(Dice& dice, Kind kind) {
  const auto draw = [&] {
    return draw_single(dice, kind == Kind::local_sgd ? 0 : dice.between(0, single_optimizers - 1));
  };
  if (dice.one_in(single_optimizers + 1)) {
    return optim::Groups{{{"head.bias", draw()}, {"layer[0-4]*", draw()}}, draw()};
  }
  return std::visit([](const auto& single) { return optim::Optimizer(single); }, draw());
}

Split draw_split(Dice& dice, const Case& drawn) {
  const bool is_huge = drawn.limits.weights > 10'000'000;
  const std::int64_t hosts = dice.one_in(3) ? dice.between(2, 3) : 1;
  Split split{.hosts = {},
              .communicator = {
                  .collective = dice.pick({Collective::automatic, Collective::automatic,
                                           Collective::ring, Collective::shared}),
                  .progress = dice.pick({Progress::polling, Progress::polling, Progress::thread})}};
  for (std::int64_t ranks = is_huge ? 2 : dice.size(1, 8); ranks > 0; --ranks) {
    split.hosts.emplace_back(1, static_cast<char>('a' + dice.between(0, hosts - 1)));
  }
  if (drawn.kind == Kind::exact) {
    split.micro_batch = drawn.trainer.micro_batch;
    return split;
  }
  split.threads = dice.one_in(5) ? 2 : 1;
  if (!drawn.limits.batch_norm && dice.one_in(2)) split.micro_batch = dice.size(1, 20);
  if (drawn.kind == Kind::synchronous) {
    split.update = dice.pick(
        {UpdateMode::automatic, UpdateMode::replicated, UpdateMode::sharded, UpdateMode::sharded});
  }
  return split;
}

Case draw_case(std::int64_t number) {
  Dice dice(number);
  const Kind kind = dice.pick({Kind::synchronous, Kind::synchronous, Kind::synchronous,
                               Kind::synchronous, Kind::synchronous, Kind::exact, Kind::local_sgd});
  // Sums that are rounded alike allow kinks. Exact batch norm is compared with an exact rank.
  NetworkLimits limits{.kinks = kind == Kind::exact && dice.one_in(2),
                       .batch_norm = kind != Kind::local_sgd && dice.one_in(3)};
  // The update is sharded from 2^19 weights on, where buckets begin to grow. They stop at 2^25.
  if (dice.one_in(5)) limits.weights = dice.size(1 << 18, 1 << 20);
  if (number % 250 == 249) limits.weights = 36'000'000;

  // Matrix products change their blocks at 128 rows. Batch norm of 2 or 3 values is
  // ill-conditioned.
  const std::int64_t unit = limits.batch_norm ? 4 : 1;
  const std::int64_t batch = unit * dice.size(1, (limits.weights > 0 ? 24 : 300) / unit);
  // A round of one step of SGD is a synchronous step, and each epoch ends a round.
  const std::int64_t examples =
      kind == Kind::local_sgd ? batch : unit * dice.between(1, 3 * batch / unit);
  Case drawn{.kind = kind,
             .limits = limits,
             .network = draw_network(dice, limits, examples),
             .optimizer = draw_optimizer(dice, kind),
             .trainer = {.seed = static_cast<std::uint64_t>(number)},
             .fit = {.steps = dice.between(2, 5), .batch_size = batch}};
  drawn.fit.stop_at_step = dice.between(1, drawn.fit.steps - 1);
  drawn.fit.checkpoints.enabled = false;
  if (dice.one_in(5)) drawn.trainer.freeze = {"layer0"};
  if (kind != Kind::local_sgd && dice.one_in(2)) drawn.trainer.clip_norm = 0.3;
  if (kind == Kind::exact) drawn.trainer.micro_batch = unit * dice.size(1 + batch / 32, 16);
  drawn.first = draw_split(dice, drawn);
  if (limits.weights > 0 && kind == Kind::synchronous) {
    // Only the ranks of one host choose by the size.
    drawn.first.hosts.assign(std::max<std::size_t>(drawn.first.hosts.size(), 2), "a");
    drawn.first.update = UpdateMode::automatic;
  }
  drawn.second = draw_split(dice, drawn);
  if (dice.one_in(4)) drawn.trainer.ema = 0.9;
  return drawn;
}

std::string describe(const Split& split) {
  return fmt::format("hosts {}, update {}, micro-batch {}, threads {}, collective {}",
                     fmt::join(split.hosts, ""), static_cast<int>(split.update), split.micro_batch,
                     split.threads, static_cast<int>(split.communicator.collective));
}

struct Outcome {
  TensorMap start;
  TensorMap end;
  bool sharded = false;
};

Outcome train(const Case& drawn, Kind kind, const Split& split, const FitOptions& fit) {
  Outcome outcome;
  collectives::run_on_threads({split.hosts}, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu,
                                     .threads = split.threads,
                                     .communicator = split.communicator,
                                     .log = nullptr});
    TrainerOptions options = drawn.trainer;
    options.micro_batch = split.micro_batch;
    options.update = split.update;
    options.exact = kind == Kind::exact;
    options.sync_every = kind == Kind::local_sgd ? 4 : 1;
    Trainer trainer(strategy, drawn.network.model, drawn.optimizer, options);
    Outcome own{.start = trainer.state(),
                .sharded = trainer.plan(fit.batch_size).ends_with("sharded")};
    trainer.fit(drawn.network.data, fit);
    own.end = trainer.state();
    if (strategy.rank() == 0) outcome = std::move(own);
  });
  return outcome;
}

Outcome train_alone(const Case& drawn, Kind kind) {
  FitOptions fit = drawn.fit;
  fit.stop_at_step = 0;
  return train(drawn, kind, {.micro_batch = kind == Kind::exact ? drawn.trainer.micro_batch : 0},
               fit);
}

/// The largest absolute value of `a` less `b` times `factor`. It is NaN if any is.
float largest(const Tensor& a, const Tensor& b, float factor = 1) {
  const float* const first = a.values<float>().data();
  const float* const second = b.values<float>().data();
  float most = 0;
  for (std::int64_t i = 0, count = a.shape().elements(); i < count; ++i) {
    const float difference = std::fabs(first[i] - factor * second[i]);
    if (difference <= most) continue;
    if (std::isnan(difference)) return difference;
    most = difference;
  }
  return most;
}

/// Such as "optimizer/mean", or "" for the model's own tensors.
std::string array_of(const std::string& name) {
  return name.starts_with("optimizer/") ? name.substr(0, name.rfind('/')) : "";
}

/// Every single element must be within 0.1% of how far training has moved its tensor. One whose
/// gradient is only rounding, as that of a bias before batch norm, is held to the others' scale.
void check_close(const TensorMap& got, const Outcome& plain) {
  std::map<std::string, float> moved;
  std::map<std::string, float> most_moved;
  for (const auto& [name, tensor] : plain.end) {
    if (tensor.dtype() != DType::f32) continue;
    moved[name] = largest(tensor, plain.start.at(name));
    if (name.find("running_") != std::string::npos) continue;
    most_moved[array_of(name)] = std::max(most_moved[array_of(name)], moved[name]);
  }
  REQUIRE(most_moved[""] > 0);
  REQUIRE(got.size() == plain.end.size());
  for (const auto& [name, tensor] : plain.end) {
    CAPTURE(name);
    if (tensor.dtype() != DType::f32) {
      CHECK((got.at(name) == tensor));
      continue;
    }
    const float rounding = 5e-7F * largest(tensor, tensor, 0);
    CHECK(largest(got.at(name), tensor) <=
          1e-3F * moved[name] + 1e-4F * most_moved[array_of(name)] + rounding);
  }
}

Range cases() {
  const char* const asked = std::getenv("LOCKSTEP_CASES");  // NOLINT(concurrency-mt-unsafe)
  if (asked == nullptr) return {0, 60};
  const std::string text = asked;
  return {std::stoll(text), std::stoll(text.substr(text.find('-') + 1)) + 1};
}

}  // namespace

TEST_CASE("any network trains on any split of the work as on one plain rank") {
  std::set<std::string> seen;
  for (std::int64_t number = cases().begin; number < cases().end; ++number) {
    const Case drawn = draw_case(number);
    INFO(fmt::format(
        "case {}, of kind {}: {}\noptimizer {}; {} examples in batches of {}\nfirst {}\nthen {}",
        number, static_cast<int>(drawn.kind), drawn.network.description, drawn.optimizer.index(),
        drawn.network.data->size(), drawn.fit.batch_size, describe(drawn.first),
        describe(drawn.second)));
    const TempDir folder;
    FitOptions fit = drawn.fit;
    fit.out = folder.path();
    const bool sharded = train(drawn, drawn.kind, drawn.first, fit).sharded;
    const Outcome resumed = train(drawn, drawn.kind, drawn.second, fit);
    const TensorMap& got = resumed.end;

    const bool is_exact = drawn.kind == Kind::exact;
    if (is_exact) CHECK((got == train_alone(drawn, Kind::exact).end));
    if (!is_exact || !(drawn.limits.kinks || drawn.limits.batch_norm)) {
      check_close(got, train_alone(drawn, Kind::synchronous));
    }
    seen.insert(fmt::format("kind {}", static_cast<int>(drawn.kind)));
    if (sharded || resumed.sharded) {
      seen.insert(fmt::format("sharded optimizer {}", drawn.optimizer.index()));
    }
    if (drawn.first.update == UpdateMode::automatic && drawn.first.hosts.size() > 1) {
      seen.insert(sharded ? "chose to shard" : "chose not to shard");
    }
  }
  // A change to the dice must not leave a kind, an optimizer or a side of the choice untried.
  CAPTURE(seen);
  if (cases().size() >= 60) CHECK(seen.size() == 3 + std::variant_size_v<optim::Optimizer> + 2);
}

}  // namespace lockstep::test
