// Jobs of asynchronous training, with settings drawn from a seed. Their ranks are threads.
#pragma once

#include "collectives/threads/thread_job.hpp"
#include "cpu/cpu_device.hpp"
#include "device/delayed_device.hpp"
#include "train/fixture.hpp"
#include "train/random_network.hpp"

namespace lockstep::test {

struct StaleJob {
  /// The host of each rank.
  std::vector<std::string> hosts{"a", "b"};
  /// The first so many ranks have a device that runs behind its host.
  int delayed = 0;
  Model model = tiny_model();
  data::Dataset data = tiny_data(29);
  optim::Optimizer optimizer = optim::AdamW{.lr = 0.01, .epsilon = 1e-3};
  TrainerOptions trainer;
  FitOptions fit{.steps = 14, .batch_size = 6};

  struct Outcome {
    TensorMap start;
    TensorMap state;
    TensorMap model;
    FitResult result;
  };

  int ranks() const { return static_cast<int>(hosts.size()); }

  void on_each_rank(const std::function<void(Trainer&)>& body) const {
    collectives::run_on_threads({hosts}, [&](Communicator& communicator) {
      const bool is_delayed = communicator.rank() < delayed;
      Strategy strategy =
          strategy_on(communicator, is_delayed ? make_delayed_device() : cpu::make_device(1));
      Trainer own(strategy, model, optimizer, trainer);
      body(own);
    });
  }

  Outcome run() const {
    Outcome outcome;
    on_each_rank([&](Trainer& own) {
      Outcome found{.start = own.variables(), .result = own.fit(data, fit)};
      found.model = own.variables();
      found.state = own.state();
      own.check_replicas();
      if (own.strategy().rank() == 0) outcome = std::move(found);
    });
    return outcome;
  }
};

inline Model with_batch_norm() {
  return models::resnet({{1}, {4}}, {.input = {2, 6, 6}, .classes = 4, .dropout = 0.2F});
}

/// Batches may be smaller than the rank count, and the last of an epoch is short.
inline StaleJob draw_stale_job(Dice& dice, bool has_rounds) {
  StaleJob job;
  job.hosts.resize(dice.between(1, 4));
  for (std::string& host : job.hosts) host = dice.pick({"a", "b", "c"});
  if (dice.one_in(3)) job.delayed = has_rounds ? dice.between(1, job.ranks()) : job.ranks();
  job.trainer.staleness = dice.between(1, 5);
  job.trainer.micro_batch = dice.between(0, 2);
  job.trainer.clip_norm = dice.pick({0.0, 0.5});
  if (dice.one_in(4)) job.trainer.freeze = {"conv*"};
  if (has_rounds) {
    job.trainer.sync_every = dice.pick({2, 3, 5, 7, 300});
    job.trainer.staleness = dice.between(0, std::min<std::int64_t>(job.trainer.sync_every, 7));
    job.trainer.outer_lr = dice.pick({0.7, 1.0});
    job.trainer.outer_momentum = dice.pick({0.0, 0.5, 0.9});
    if (dice.one_in(2)) job.model = with_batch_norm();
    if (dice.one_in(2)) job.trainer.ema = 0.8;
  }
  job.fit.steps = dice.between(3, 18);
  job.fit.batch_size = dice.between(2, 9);
  job.fit.schedule = {.decay = optim::Decay::cosine, .warmup_steps = 2};
  return job;
}

}  // namespace lockstep::test
