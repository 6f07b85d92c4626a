// A small run with ranks as threads, which the tests stop, damage and resume.
#pragma once

#include <fstream>
#include <set>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {

namespace fs = std::filesystem;
using nlohmann::json;
using Names = std::set<std::string>;

/// The tiny data, with a look at each example that is read.
class Probe final : public data::Source {
 public:
  using Look = std::function<void(const data::ExampleKey&, float& first_value)>;

  explicit Probe(std::int64_t examples, Look look = {}, std::uint64_t fingerprint = 1)
      : inner_(tiny_data(examples)), look_(std::move(look)), fingerprint_(fingerprint) {}
  std::string name() const override { return "probe"; }
  std::int64_t size() const override { return inner_->size(); }
  const std::vector<data::Field>& fields() const override { return inner_->fields(); }
  std::uint64_t fingerprint() const override { return fingerprint_; }
  data::Reading reading() const override { return asks; }
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    inner_->read(key, to);
    if (look_) look_(key, *static_cast<float*>(to[0]));
  }

  data::Reading asks;

 private:
  data::Dataset inner_;
  Look look_;
  std::uint64_t fingerprint_;
};

inline data::Dataset with_bad(std::int64_t examples, const std::set<std::int64_t>& bad) {
  return std::make_shared<Probe>(examples, [bad](const data::ExampleKey& key, float&) {
    if (bad.contains(key.id))
      throw data::BadExample("example " + std::to_string(key.id) + " is bad");
  });
}

/// Three epochs of batches of 7, 7, 7 and 1, with dropout, batch norm and AdamW.
struct Job {
  fs::path out;
  int ranks = 2;
  bool runs_ahead = false;
  Model model = models::resnet({{1}, {4}}, {.input = {2, 6, 6}, .classes = 4, .dropout = 0.2F});
  optim::Optimizer optimizer = optim::AdamW{.lr = 0.01};
  TrainerOptions trainer;
  data::Dataset data = std::make_shared<Probe>(22);
  FitOptions options{.epochs = 3,
                     .batch_size = 7,
                     .schedule = {.decay = optim::Decay::cosine, .warmup_steps = 2},
                     .validation = std::make_shared<Probe>(9),
                     .log_every = 3,
                     // By default, a slow machine would save at other steps.
                     .checkpoints = {.interval = std::chrono::hours(1)}};
  /// Runs on a further thread of each rank, until that rank's `fit` has returned.
  std::function<void(Strategy&, const std::stop_token&)> beside;
  /// Rank 0's, after the last `run`.
  TensorMap variables;

  FitResult run(std::int64_t stop_at_step = 0) {
    options.out = out;
    options.stop_at_step = stop_at_step;
    FitResult result;
    const auto body = [&](Strategy& strategy) {
      Trainer own(strategy, model, optimizer, trainer);
      const std::jthread thread([&](const std::stop_token& end) {
        if (beside) beside(strategy, end);
      });
      const FitResult fitted = own.fit(data, options);
      if (strategy.rank() == 0) std::tie(result, variables) = std::pair(fitted, own.variables());
    };
    if (!runs_ahead) {
      on_ranks(ranks, body);
      return result;
    }
    run_on_threads(ranks, [&](Communicator& communicator) {
      Strategy strategy = strategy_on(communicator, make_delayed_device());
      body(strategy);
    });
    return result;
  }

  Job in(const fs::path& folder) const {
    Job copy = *this;
    copy.out = folder;
    return copy;
  }

  json read(const char* name) const { return json::parse(read_file(out / name)); }

  fs::path checkpoint(int step) const {
    const std::string digits = std::to_string(step);
    return out / "checkpoints" / ("step-" + std::string(9 - digits.size(), '0') + digits);
  }

  std::vector<int> checkpoints() const {
    std::vector<int> steps;
    for (int step = 1; step < 100; ++step) {
      if (fs::exists(checkpoint(step))) steps.push_back(step);
    }
    return steps;
  }
};

/// Every file below a folder.
inline std::map<fs::path, std::string> contents(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    files[path] = fs::is_directory(path) ? "" : read_file(path);
  }
  return files;
}

inline void check_same_run(const Job& job, const Job& unbroken) {
  const bool same_bytes =
      read_file(job.out / "model.safetensors") == read_file(unbroken.out / "model.safetensors");
  CHECK(same_bytes);
  CHECK(read_file(job.out / "metrics.jsonl") == read_file(unbroken.out / "metrics.jsonl"));
  // These describe the last job, and not the run.
  const auto without_times = [](json summary) {
    for (const char* key :
         {"median_step_ms", "examples_per_second", "step_split_ms", "peak_rss_mib",
          "replica_hashes", "failures", "seconds_lost_to_failures", "graph_replays"}) {
      summary.erase(key);
    }
    return summary;
  };
  CHECK(without_times(job.read("summary.json")) == without_times(unbroken.read("summary.json")));
  CHECK_FALSE(fs::exists(job.out / "stopped.json"));
}

/// How far two runs ended apart, as a share of how far they went.
inline double relative_distance(const Job& job, const Job& unbroken) {
  TensorMap start;
  on_ranks(1, [&](Strategy& strategy) {
    start = Trainer(strategy, job.model, job.optimizer).variables();
  });
  TensorMap end = unbroken.variables;
  // Counters and running statistics would dwarf the weights' way.
  std::erase_if(end, [](const auto& entry) {
    return entry.first.find(".running_") != std::string::npos || entry.first.ends_with("tracked");
  });
  return distance(job.variables, unbroken.variables) / distance(end, start);
}

inline void overwrite(const fs::path& path, const std::string& from, const std::string& to) {
  std::string text = read_file(path);
  std::ofstream(path) << text.replace(text.find(from), from.size(), to);
}

inline void check_refused(Job job, const std::string& cause) {
  CAPTURE(cause);
  const auto before = contents(job.out);
  CHECK_THROWS_MATCHES(job.run(), InputError,
                       Catch::Matchers::Predicate<InputError>([&](const InputError& error) {
                         return mentions(cause).match(error.what());
                       }));
  const bool untouched = contents(job.out) == before;
  CHECK(untouched);
}

}  // namespace lockstep::test
