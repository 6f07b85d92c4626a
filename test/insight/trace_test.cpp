// The trace and the profile of real runs, whose ranks are threads. What is checked follows from the
// order of events, and not from their speed.
#include "profile/trace.hpp"

#include <cmath>
#include <fstream>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

using Json = nlohmann::json;

Json read_json(const std::filesystem::path& path) {
  return Json::parse(std::ifstream(path));
}

struct Event {
  std::string name;
  int rank = 0;
  int lane = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  Json args;
};

/// Also checks that each lane has a name, and that its events nest.
std::vector<Event> read_trace(const std::filesystem::path& path) {
  std::vector<Event> events;
  std::map<int, std::vector<std::int64_t>> open_ends;
  bool nests = true;
  const Json trace = read_json(path);
  for (const Json& entry : trace.at("traceEvents")) {
    if (entry.at("name") == "thread_name") open_ends.try_emplace(entry.at("tid"));
    if (entry.at("ph") != "X") continue;
    const std::int64_t begin = std::llround(1000 * entry.at("ts").get<double>());
    const std::int64_t end = begin + std::llround(1000 * entry.at("dur").get<double>());
    events.push_back(
        {entry.at("name"), entry.at("pid"), entry.at("tid"), begin, end, entry["args"]});
    std::vector<std::int64_t>& ends = open_ends.at(events.back().lane);
    while (!ends.empty() && ends.back() <= begin) ends.pop_back();
    nests = nests && 0 <= begin && begin <= end && (ends.empty() || end <= ends.back());
    ends.push_back(end);
  }
  CHECK(nests);
  return events;
}

std::vector<Event> find(const std::vector<Event>& events, const std::string& name, int rank,
                        int step) {
  std::vector<Event> found;
  std::ranges::copy_if(events, std::back_inserter(found), [&](const Event& event) {
    return event.name == name && event.rank == rank && event.args.at("step") == step;
  });
  return found;
}

std::set<int> steps_in(const std::vector<Event>& events) {
  std::set<int> steps;
  for (const Event& event : events) steps.insert(event.args.at("step").get<int>());
  return steps;
}

/// Two of its layers fill a bucket each.
Model wide_model() {
  return Model([](Graph& graph) {
    Value x = nn::linear("first", nn::flatten(graph.input("image", {2, 6, 6})), 256);
    x = nn::linear("second", nn::relu(nn::batch_norm("norm", x)), 256);
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
  });
}

struct Run {
  FitResult result;
  TensorMap variables;
};

Run fit(int ranks, const Model& model, const TrainerOptions& chosen, const FitOptions& options) {
  Run run;
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{}, chosen);
    const FitResult result = trainer.fit(tiny_data(48), options);
    if (strategy.rank() == 0) run = {result, trainer.variables()};
  });
  return run;
}

}  // namespace

TEST_CASE("a trace shows each rank's step, with buckets that overlap backward") {
  const TempDir folder;
  const bool sharded = GENERATE(false, true);
  const TrainerOptions chosen{.update = sharded ? UpdateMode::sharded : UpdateMode::replicated};
  FitOptions options{.steps = 4, .batch_size = 8, .validation = tiny_data(8)};
  const Run plain = fit(2, wide_model(), chosen, options);
  options.out = folder / "run";
  options.trace = true;
  CHECK(fit(2, wide_model(), chosen, options).variables == plain.variables);

  const std::vector<Event> events = read_trace(options.out / "trace.json");
  CHECK(steps_in(events) == std::set{1, 2, 3, 4});
  for (const int rank : {0, 1}) {
    std::int64_t time = find(events, "step", rank, 3).at(0).begin;
    for (const char* name : {"input", "forward", "backward", "reduce", "optimizer"}) {
      const std::vector<Event> found = find(events, name, rank, 3);
      REQUIRE(found.size() == 1);
      CHECK(std::exchange(time, found[0].end) <= found[0].begin);
    }
    CHECK(find(events, "gather", rank, 3).size() == (sharded ? 1 : 0));
    CHECK(find(events, "sum", rank, 3).size() == 2);
    CHECK(find(events, "evaluation", rank, 4).size() >= 1);

    const Event backward = find(events, "backward", rank, 3)[0];
    const std::vector<Event> buckets = find(events, "bucket", rank, 3);
    REQUIRE(buckets.size() >= 2);
    CHECK((backward.begin < buckets[0].begin && buckets[0].begin < backward.end));
    CHECK(buckets[0].args.at("bytes") >= 4 * 256 * 256);
    for (const Event& bucket : buckets) {
      CHECK(bucket.end <= find(events, "optimizer", rank, 3)[0].begin);
      // On a common clock, no sum ends before the other rank has given its part.
      CHECK(bucket.end > find(events, "bucket", 1 - rank, 3).at(bucket.args.at("bucket")).begin);
    }
  }
  CHECK(find(events, "checkpoint", 0, 4).size() >= 1);
}

TEST_CASE("a stop writes the trace, and a resume keeps it") {
  const TempDir folder;
  FitOptions options{.steps = 6, .batch_size = 8, .out = folder / "run", .trace = true};
  for (const int stop : {2, 4, 0}) {
    options.stop_at_step = stop;
    fit(stop == 4 ? 1 : 2, tiny_model(), {}, options);
  }
  CHECK(steps_in(read_trace(options.out / "trace-1.json")) == std::set{1, 2});
  CHECK(steps_in(read_trace(options.out / "trace-2.json")) == std::set{3, 4});
  CHECK(steps_in(read_trace(options.out / "trace.json")) == std::set{5, 6});

  CHECK_THROWS_WITH(fit(2, tiny_model(), {}, {.steps = 1, .trace = true}), mentions("has none"));
}

TEST_CASE("micro-batches, local SGD and a rank with no example are traced and accounted for") {
  const TempDir folder;
  FitOptions options{.steps = 12, .batch_size = 8, .out = folder / "run", .trace = true};
  TrainerOptions chosen;
  std::size_t passes = 1;
  SECTION("micro-batches") {
    chosen.micro_batch = 2;
    passes = 2;
  }
  SECTION("counting the targets before the step") {
    chosen.exact = true;
    chosen.micro_batch = 4;
  }
  SECTION("local SGD") {
    chosen.sync_every = 3;
  }
  SECTION("no example") {
    options.batch_size = 1;
  }
  const StepSplit split = fit(2, tiny_model(), chosen, options).result.step_split_ms;
  const std::vector<Event> events = read_trace(options.out / "trace.json");
  CHECK(find(events, "backward", 1, 8).size() == passes);
  CHECK(find(events, "sum", 1, 8).size() == (chosen.exact ? 1 : 0));

  // The parts add up to the trace's steps after the first two, or the first two rounds.
  const std::int64_t settled = 2 * chosen.sync_every;
  double ms = 0;
  for (const Event& event : events) {
    if (event.name != "step" || event.args.at("step") <= settled) continue;
    ms += 1e-6 * static_cast<double>(event.end - event.begin);
  }
  ms /= 2 * static_cast<double>(options.steps - settled);
  CHECK(std::abs(split.input + split.compute + split.communication + split.waiting - ms) < 1e-6);
  CHECK(std::min({split.input, split.compute, split.communication, split.waiting}) >= 0);
}

TEST_CASE("a full trace ends with the same whole step on all ranks") {
  const TempDir folder;
  std::string line;
  run_on_threads(2, [&](Communicator& communicator) {
    Timeline timeline(communicator, false);
    const Tracer tracer(communicator, timeline, 20);
    for (int step = 1; step <= 9; ++step) {
      timeline.begin_step();
      timeline.set_step(step);
      for (int sum = 0; sum < 2 * communicator.rank(); ++sum)
        timeline.all_reduce_ended(Timeline::now());
      timeline.end_step(step);
    }
    const Trace trace = tracer.collect();
    if (communicator.rank() == 0) line = write_trace(trace, {"a\"b", "c"}, folder / "");
  });
  CHECK_THAT(line, mentions("it was full at step 4"));
  CHECK(steps_in(read_trace(folder / "trace.json")) == std::set{1, 2, 3});
  CHECK(read_json(folder / "trace.json")["otherData"]["cut_at_step"] == 4);
}

TEST_CASE("a device that runs behind the host is not timed by the host's clock") {
  const TempDir folder;
  const auto fit_behind = [](const FitOptions& options) {
    run_on_threads(2, [&](Communicator& communicator) {
      Strategy strategy = strategy_on(communicator, make_delayed_device());
      Trainer(strategy, tiny_model(), optim::Sgd{}).fit(tiny_data(48), options);
    });
  };
  fit_behind({.steps = 4, .batch_size = 8, .out = folder / "run", .trace = true});
  std::set<std::string> names;
  for (const Event& event : read_trace(folder / "run/trace.json")) names.insert(event.name);
  CHECK(names == std::set<std::string>{"checkpoint", "input", "step"});
  CHECK(read_json(folder / "run/summary.json")["step_split_ms"]["communication"].is_null());
  CHECK_THROWS_WITH(fit_behind({.steps = 1, .profile = true}), mentions("only enqueues"));
}

TEST_CASE("a profile counts each operation's calls and work") {
  const TempDir folder;
  const Model model([](Graph& graph) {
    Value x = nn::conv2d("stem", graph.input("image", {2, 6, 6}), {.channels = 4, .padding = 1});
    for (const char* name : {"a", "b"}) x = nn::conv2d(name, x, {.channels = 4, .padding = 1});
    x = nn::flatten(nn::attention(nn::reshape(x, {6, 24}), 2, true));
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
  });
  fit(1, model, {.micro_batch = 4},
      {.steps = 5, .batch_size = 8, .out = folder / "run", .profile = true});
  const Json profile = read_json(folder / "run/profile.json");
  CHECK(profile["steps"] == 3);
  CHECK((profile["peak_gflops"] > 0 && profile["memory_gb_per_second"] > 0));

  const auto amount = [](const Json& row, const char* rate) {
    return row[rate].is_null()
               ? 0
               : std::llround(row[rate].get<double>() * row["ms"].get<double>() * 1e6);
  };
  std::map<std::string, std::int64_t> flops;
  std::set<std::string> names;
  for (const Json& row : profile["operations"]) {
    const std::string name = row["name"];
    names.insert(name);
    flops[name.substr(0, name.find(' '))] += amount(row, "gflops");
    if (name == "conv backward data") {
      CHECK((row["calls"] == 4 && row["shapes"] == "4x4x6x6, 4x4x3x3"));
      CHECK(amount(row, "gb_per_second") == 4 * 4 * (2 * 4 * 4 * 36 + 4 * 4 * 9));
    }
  }
  for (const char* name :
       {"conv 3x3 padding 1 + bias", "causal attention", "linear backward data"}) {
    CHECK(names.contains(name));
  }
  // The stem needs no gradient for its input.
  CHECK(flops["conv"] == 2 * 8 * 36 * 9 * (2 * 2 * 4 + 3 * 2 * 4 * 4));
  CHECK(flops["linear"] == 3 * 2 * 8 * 48 * 4);
  CHECK(flops["causal"] == 2 * 8 * 6 * 6 * 8);
  CHECK(flops["attention"] == 2 * flops["causal"]);
}

}  // namespace lockstep::test
