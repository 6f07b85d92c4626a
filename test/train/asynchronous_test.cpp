// The trainer on a device that runs behind the host. It has the CPU's kernels, so any difference in
// the result comes from a missing event.
#include <array>
#include <barrier>
#include <deque>
#include <thread>

#include "device/delayed_device.hpp"
#include "runtime/context.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

/// Stands in for NCCL between two ranks: a sum is a kernel, in which the ranks' streams meet.
class KernelCollectives final : public DeviceCollectives {
 public:
  struct Meeting {
    std::barrier<> barrier{2};
    std::array<void*, 2> data{};
  };

  KernelCollectives(Meeting& meeting, int rank, Device& device)
      : meeting_(meeting), rank_(rank), device_(device) {}

  std::string description() const override { return "kernels"; }
  bool capturable() const override { return true; }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  void start(Elements elements, const ReduceOptions& /*options*/, Stream& stream) override {
    all_reduce(elements, stream);
  }
  void start_gather(Elements elements, Stream& stream) override {
    const Range other = share_of(elements.count, 1 - rank_, 2);
    stream.zero(static_cast<float*>(elements.data) + other.begin, other.size() * sizeof(float));
    all_reduce(elements, stream);
  }
  Range share(std::int64_t count) const override { return share_of(count, rank_, 2); }
  void all_reduce(Elements elements, Stream& stream) override {
    stream.run(kernels_.emplace_back(*this, elements), {.outputs = {&elements.data, 1}});
  }
  void join(Stream& /*stream*/) override {}
  void poll() override {}
  void wait(Event& event) override {
    while (!event.done()) std::this_thread::yield();
  }
  void abandon() noexcept override {}

 private:
  struct Meet final : Kernel {
    Meet(const KernelCollectives& owner, Elements what) : sums(owner), elements(what) {}
    void run(const Launch& launch) override {
      sums.meeting_.data.at(sums.rank_) = launch.outputs[0];
      sums.meeting_.barrier.arrive_and_wait();
      if (sums.rank_ == 0) elements.dtype == DType::f32 ? add<float>() : add<double>();
      sums.meeting_.barrier.arrive_and_wait();
    }
    template <class T>
    void add() const {
      T* a = static_cast<T*>(sums.meeting_.data[0]);
      T* b = static_cast<T*>(sums.meeting_.data[1]);
      for (std::int64_t i = 0; i < elements.count; ++i) a[i] = b[i] = a[i] + b[i];
    }

    const KernelCollectives& sums;
    Elements elements;
  };

  Meeting& meeting_;
  int rank_;
  Device& device_;
  std::deque<Meet> kernels_;
};

struct Fitted {
  TensorMap variables;
  FitResult result;
};

/// Batches of 7, 7, 7 and 1: on two ranks, the last leaves one empty.
Fitted fit_with_validation(Strategy& strategy, const TrainerOptions& options) {
  const Model model =
      models::resnet({{1}, {4}}, {.input = {2, 6, 6}, .classes = 4, .dropout = 0.2F});
  Trainer trainer(strategy, model, optim::AdamW{}, options);
  const FitResult result = trainer.fit(tiny_data(22), {.epochs = 4,
                                                       .batch_size = 7,
                                                       .schedule = {.decay = optim::Decay::cosine},
                                                       .validation = tiny_data(9),
                                                       .eval_every = 5});
  return {trainer.variables(), result};
}

Fitted on_cpus(int ranks, const TrainerOptions& options) {
  Fitted run;
  on_ranks(ranks, [&](Strategy& strategy) {
    const Fitted own = fit_with_validation(strategy, options);
    if (strategy.rank() == 0) run = own;
  });
  return run;
}

void check_same(const Fitted& run, const Fitted& expected) {
  CHECK(run.variables == expected.variables);
  CHECK(run.result.examples_seen == 88);
  CHECK(run.result.train_loss == expected.result.train_loss);
  CHECK(run.result.validation.value_or(Evaluation{}).metrics ==
        expected.result.validation.value_or(Evaluation{}).metrics);
}

}  // namespace

TEST_CASE("a device that runs behind the host trains to the CPU's bits") {
  const int ranks = GENERATE(1, 2);
  const TrainerOptions options{.micro_batch = GENERATE(0, 2), .clip_norm = 1};
  CAPTURE(ranks, options.micro_batch);
  Fitted run;
  run_on_threads(ranks, [&](Communicator& communicator) {
    const auto seed = static_cast<std::uint64_t>(communicator.rank());
    Strategy strategy = strategy_on(communicator, make_delayed_device({seed}));
    const Fitted own = fit_with_validation(strategy, options);
    if (strategy.rank() == 0) run = own;
  });
  check_same(run, on_cpus(ranks, options));
}

TEST_CASE("ranks with unlike shares capture and replay together") {
  KernelCollectives::Meeting meeting;
  const std::array<DelayedOptions, 2> devices{{{.seed = 2}, {.seed = 3}}};
  Fitted run;
  run_on_threads(2, [&](Communicator& communicator) {
    Strategy strategy =
        strategy_on(communicator, make_delayed_device(devices.at(communicator.rank())));
    Context& context = strategy.context();
    context.collectives =
        std::make_unique<KernelCollectives>(meeting, context.rank(), *context.device);
    const Fitted own = fit_with_validation(strategy, {});
    if (strategy.rank() == 0) run = own;
  });
  check_same(run, on_cpus(2, {}));
  CHECK(devices[0].log->captures == 2);
  CHECK(devices[1].log->captures == 2);
  CHECK(devices[0].log->replays >= 12);
  CHECK(devices[1].log->replays == devices[0].log->replays);
}

TEST_CASE("steady steps never block on a stream, and their results come in order") {
  const DelayedOptions device;
  std::vector<std::int64_t> examples;
  int blocked = 0;
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy = strategy_on(communicator, make_delayed_device(device));
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    data::Loader loader(tiny_data(10), data::Sampler(10, {.batch_size = 4}), {.steps = 7});
    trainer.step(*loader.next());
    blocked = -device.log->synchronizations;
    trainer.start_step(*loader.next());
    while (const data::Batch* batch = loader.next()) {
      trainer.start_step(*batch);
      examples.push_back(trainer.finish_step().examples);
    }
    examples.push_back(trainer.finish_step().examples);
    blocked += device.log->synchronizations;
  });
  CHECK(examples == std::vector<std::int64_t>{4, 2, 4, 4, 2, 4});
  CHECK(blocked == 0);
}

TEST_CASE("no recording outlives the workspace that it reads") {
  const TempDir folder;
  const auto train = [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    for (const int steps : {1, 1, 4, 4}) {
      train_steps(trainer, tiny_data(8), 8, steps);
      trainer.save(folder / "model.safetensors");
      if (steps > 1) trainer.evaluate(tiny_data(1), 1);
    }
    return trainer.variables();
  };
  std::array<TensorMap, 2> results;
  on_ranks(1, [&](Strategy& strategy) {
    Communicator& communicator = strategy.communicator();
    Strategy delayed = strategy_on(communicator, make_delayed_device());
    results = {train(strategy), train(delayed)};
  });
  CHECK(results[0] == results[1]);
}

TEST_CASE("the variables cannot be read while a step is under way") {
  const auto job = [](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    trainer.start_step({});
    trainer.variables();
  };
  CHECK_THROWS_WITH(on_ranks(1, job), mentions("Call finish_step first"));
}

}  // namespace lockstep::test
