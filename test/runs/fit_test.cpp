#include <atomic>
#include <cmath>
#include <latch>
#include <numeric>
#include <sstream>
#include <thread>

#include <nlohmann/json.hpp>

#include <lockstep/train/sampling.hpp>

#include "../data/allocations.hpp"
#include "checkpoint/run_folder.hpp"
#include "profile/breakdown.hpp"
#include "runs/job.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// Rank 0's result of fitting the tiny model.
FitResult fit(int ranks, const data::Dataset& dataset, const FitOptions& options,
              double lr = 0.05) {
  FitResult result;
  on_ranks(ranks, [&](Strategy& strategy) {
    FitResult own = Trainer(strategy, tiny_model(), optim::Sgd{.lr = lr}).fit(dataset, options);
    if (strategy.rank() == 0) result = std::move(own);
  });
  return result;
}

std::vector<json> read_log(const fs::path& run) {
  std::istringstream lines(read_file(run / "metrics.jsonl"));
  std::vector<json> records;
  for (std::string line; std::getline(lines, line);) records.push_back(json::parse(line));
  return records;
}

std::vector<int> steps_with(const std::vector<json>& records, const std::string& key) {
  std::vector<int> steps;
  for (const json& record : records) {
    if (record.contains(key)) steps.push_back(record["step"]);
  }
  return steps;
}

/// The tiny data, with NaN in some examples.
class Poisoned final : public data::Source {
 public:
  Poisoned(std::int64_t examples, Range bad) : clean_(tiny_data(examples)), bad_(bad) {}
  std::string name() const override { return "poisoned"; }
  std::int64_t size() const override { return clean_->size(); }
  const std::vector<data::Field>& fields() const override { return clean_->fields(); }
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    clean_->read(key, to);
    if (key.id < bad_.begin || key.id >= bad_.end) return;
    std::fill_n(static_cast<float*>(to[0]), fields()[0].shape.elements(), std::nanf(""));
  }

 private:
  data::Dataset clean_;
  Range bad_;
};

TEST_CASE("fit counts every example, and logs and evaluates when it is told to") {
  const TempDir folder;
  FitOptions options{.epochs = 2, .batch_size = 4, .validation = tiny_data(7), .log_every = 5};
  options.out = folder / "epochs";
  const FitResult result = fit(3, tiny_data(21), options);
  CHECK((result.steps == 12 && result.examples_seen == 42 && result.validation->examples == 7));
  CHECK(result.replica_hashes == std::vector(3, result.replica_hashes.at(0)));
  CHECK(steps_with(read_log(options.out), "loss") == std::vector{1, 5, 6, 10, 12});
  CHECK(steps_with(read_log(options.out), "val_loss") == std::vector{6, 12});

  options.out = folder / "steps";
  options.eval_every = 7;
  options.log_every = 1;
  const double train_loss = fit(2, tiny_data(21), options).train_loss;
  const std::vector<json> log = read_log(options.out);
  CHECK(steps_with(log, "val_loss") == std::vector{7, 12});
  double sum = 0;
  for (int step = 6; step < 12; ++step) sum += (step == 11 ? 1 : 4) * double{log.at(step)["loss"]};
  CHECK(train_loss == Approx(sum / 21));
}

TEST_CASE("fit skips steps that are not finite, but not ten in a row") {
  const TempDir folder;
  // In a run this long, ten steps are within the share that may be skipped.
  FitOptions options{.epochs = 1, .batch_size = 1, .shuffle = false, .out = folder / "a"};
  CHECK(std::isfinite(fit(2, std::make_shared<Poisoned>(1100, Range{0, 9}), options).train_loss));
  CHECK(read_log(options.out).at(0)["gradient_norm"].is_null());
  options.out = folder / "b";
  CHECK_THROWS_WITH(fit(2, std::make_shared<Poisoned>(1100, Range{1, 11}), options),
                    mentions("10 steps in a row, up to step 11"));
}

TEST_CASE("fit refuses bad options before it makes a folder") {
  const TempDir folder;
  const data::Dataset finite = tiny_data(8);
  const data::Dataset endless = data::synthetic(finite->fields());
  const data::Dataset other = data::synthetic({finite->fields()[1]});
  const auto refused = [&](const data::Dataset& dataset, FitOptions options) {
    options.out = folder / "run";
    CHECK_THROWS_AS(fit(1, dataset, options), InputError);
    CHECK(fs::is_empty(folder.path()));
  };
  refused(nullptr, {.steps = 1});
  refused(other, {.steps = 1});
  refused(endless, {.epochs = 1});
  refused(finite, {});
  refused(finite, {.epochs = 1, .steps = 1});
  refused(finite, {.epochs = std::int64_t{1} << 62});
  refused(finite, {.steps = 1, .batch_size = 0});
  refused(finite, {.steps = 1, .schedule = {.min_lr = std::nan("")}});
  refused(finite, {.steps = 1, .schedule = {.min_lr = 1}});
  refused(finite, {.steps = 1, .validation = endless});
  refused(finite, {.steps = 1, .log_every = 0});
}

TEST_CASE("fit refuses ranks whose options differ") {
  const auto body = [](Strategy& strategy) {
    Trainer(strategy, tiny_model(), optim::Sgd{}).fit(tiny_data(8), {.steps = 1 + strategy.rank()});
  };
  CHECK_THROWS_WITH(on_ranks(2, body),
                    mentions("differ in `FitOptions::steps`") && mentions("rank 1"));
}

TEST_CASE("fit refuses ranks that take their own examples for the whole data set") {
  const auto body = [](Strategy& strategy) {
    const Tensor labels({2}, std::vector{3, strategy.rank()});
    Trainer(strategy, tiny_model(), optim::Sgd{})
        .fit(data::from_tensors(Tensor(DType::f32, {2, 2, 6, 6}), labels), {.steps = 1});
  };
  CHECK_THROWS_WITH(on_ranks(2, body), mentions("differ in the training set's fingerprint"));
}

TEST_CASE("a longer fit allocates no more than a short one, with every step logged") {
  const TempDir folder;
  const data::Dataset endless = data::synthetic(tiny_data(8)->fields());
  const TrainerOptions options = GENERATE(TrainerOptions{}, TrainerOptions{.staleness = 2},
                                          (TrainerOptions{.sync_every = 3, .staleness = 2}));
  const auto allocations_in = [&](std::int64_t steps, const char* name) {
    // A checkpoint allocates, and by default a slow machine would have time for one.
    const FitOptions fit{.steps = steps,
                         .batch_size = 2,
                         .log_every = 1,
                         .out = folder / name,
                         .checkpoints = {.interval = std::chrono::hours(1)}};
    const std::int64_t before = allocations();
    on_ranks(2, [&](Strategy& strategy) {
      // No convolution, since oneDNN allocates inside its calls.
      Trainer(strategy, models::mlp({.input = {2, 6, 6}, .classes = 4}), optim::Sgd{}, options)
          .fit(endless, fit);
    });
    return allocations() - before;
  };
  allocations_in(1, "w");
  // The start and the end vary by a few. One allocation a step would add 380.
  CHECK(allocations_in(400, "a") < allocations_in(20, "b") + 20);
}

TEST_CASE("of many jobs that want one folder, one gets it and the others leave it alone") {
  const TempDir folder;
  const bool numbered = GENERATE(false, true);
  std::atomic<int> winners = 0;
  {
    std::latch all_have_tried(8);
    std::vector<std::jthread> jobs;
    for (int job = 0; job < 8; ++job) {
      jobs.emplace_back([&, text = std::to_string(job)] {
        std::optional<RunFolder> run;
        try {
          run.emplace(folder / "run", numbered)
              .begin(Json::object(), {{"config.toml", text}}, {}, 0);
          run->log(text, "");
          ++winners;
        } catch (const FolderInUse&) {
        }
        all_have_tried.arrive_and_wait();
      });
    }
  }
  CHECK(winners == (numbered ? 8 : 1));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == winners);
  for (const fs::path& run : fs::directory_iterator(folder.path())) {
    CHECK(read_file(run / "config.toml") == read_file(run / "metrics.jsonl"));
  }
}

TEST_CASE("a run that never took a step leaves the folder as it found it") {
  const TempDir folder;
  folder.write("job.log", "the scheduler's");
  for (const fs::path& path : {folder.path(), folder / "a/b/"}) {
    RunFolder run(path, false);
    run.begin(Json::object(), {{"config.toml", "config"}}, {}, 0);
    CHECK(fs::exists(path / "config.toml"));
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  folder.write("model.safetensors", "precious");
  CHECK_THROWS_WITH(fit(1, tiny_data(8), {.steps = 1, .out = folder.path()}),
                    mentions("already holds a run"));
  CHECK(read_file(folder / "model.safetensors") == "precious");
}

TEST_CASE("a run keeps its files, but never in place of a user's") {
  const TempDir folder;
  folder.write("model.toml", "the user's");
  const auto keep = [&](const std::string& name, const std::string& bytes) {
    RunFolder(folder.path(), false).begin(Json::object(), {{"a.txt", "new"}, {name, bytes}}, {}, 0);
  };
  keep("model.toml", "the user's");
  CHECK_THROWS_WITH(keep("model.toml", "the run's!"), mentions("is in the way"));
  for (const char* name : {"summary.json", "sub/a.txt", "checkpoints", ".lock"}) {
    CHECK_THROWS_WITH(keep(name, "text"), mentions("cannot keep"));
  }
  CHECK(read_file(folder / "model.toml") == "the user's");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("tokens are drawn as often as the tempered softmax of the likeliest says") {
  const std::vector logits{1000 + std::log(2.0F), -INFINITY, 1000.0F, 1000 + std::log(4.0F),
                           1000.0F};
  const auto check = [&](const SamplingOptions& options, const std::vector<double>& weights) {
    constexpr int draws = 10'000;
    std::vector<double> counts(logits.size());
    for (int draw = 0; draw < draws; ++draw) ++counts.at(sample_token(logits, options, draw));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const double share = weights[token] / total;
      CHECK(counts[token] ==
            Approx(draws * share).margin(4 * std::sqrt(draws * share * (1 - share))));
    }
  };
  check({}, {2, 0, 1, 4, 1});
  check({.temperature = 0.5, .top_k = 99}, {4, 0, 1, 16, 1});
  check({.top_k = 3}, {2, 0, 1, 4, 0});
  check({.top_p = 0.6}, {2, 0, 0, 4, 0});
  check({.top_p = 0.8}, {2, 0, 1, 4, 0});
  check({.top_k = 2, .top_p = 0.6}, {0, 0, 0, 1, 0});
  check({.top_k = 1}, {0, 0, 0, 1, 0});
  check({.temperature = 0}, {0, 0, 0, 1, 0});
  check({.temperature = 1e-300}, {0, 0, 0, 1, 0});
}

TEST_CASE("a draw depends on the seed and its number, and refuses what is no distribution") {
  const std::vector<float> flat(50'000);
  const std::int32_t token = sample_token(flat, {.seed = 1}, 7);
  CHECK(sample_token(flat, {.seed = 1}, 7) == token);
  CHECK(sample_token(flat, {.seed = 2}, 7) != token);
  CHECK(sample_token(flat, {.seed = 1}, 8) != token);
  CHECK_THROWS_AS(sample_token(flat, {.temperature = -1}, 0), InputError);
  for (const std::vector<float>& bad :
       {std::vector<float>{}, {1, NAN}, {1, INFINITY}, {-INFINITY}}) {
    CHECK_THROWS_WITH(sample_token(bad, {}, 0), mentions("not finite"));
  }
}

TEST_CASE("the median is exact for a short series, and spans all of a long one") {
  Median median;
  for (const double value : {9, 1, 4, 2}) median.add(value);
  CHECK(median.value() == 3);
  for (int value = 0; value < 100'000; ++value) median.add(value);
  CHECK(median.value() == Approx(50'000).margin(100));
}

}  // namespace
}  // namespace lockstep::test
