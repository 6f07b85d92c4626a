// What lets a user follow a run: callbacks, and TensorBoard's curves.
#include <cmath>
#include <cstring>
#include <fstream>

#include "io/events.hpp"
#include "io/tfrecord.hpp"
#include "runs/job.hpp"

namespace lockstep::test {
namespace {

using Steps = std::vector<std::int64_t>;

struct ProtoField {
  std::uint64_t number = 0;
  std::string_view bytes;
};

std::multimap<int, ProtoField> fields_of(std::string_view message) {
  const auto varint = [&] {
    std::uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(message.at(0));
      message.remove_prefix(1);
      number |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
  };
  std::multimap<int, ProtoField> fields;
  while (!message.empty()) {
    const std::uint64_t key = varint();
    const std::uint64_t number = key % 2 == 0 ? varint() : 0;
    const std::size_t size = std::array<std::size_t, 6>{0, 8, number, 0, 0, 4}.at(key % 8);
    fields.emplace(key / 8, ProtoField{number, message.substr(0, size)});
    message = message.substr(size);
  }
  return fields;
}

using Curve = std::vector<std::pair<std::int64_t, float>>;
using Curves = std::map<std::string, Curve>;

void read_event(std::string_view payload, Curves& curves) {
  const auto event = fields_of(payload);
  const auto step = static_cast<std::int64_t>(event.find(2)->second.number);
  if (event.contains(7)) {
    for (auto& [tag, curve] : curves) {
      std::erase_if(curve, [&](const auto& point) { return point.first >= step; });
    }
  }
  if (!event.contains(5)) return;
  for (const auto& [field, value] : fields_of(event.find(5)->second.bytes)) {
    const auto point = fields_of(value.bytes);
    float number = 0;
    std::memcpy(&number, point.find(2)->second.bytes.data(), sizeof number);
    curves[std::string(point.find(1)->second.bytes)].emplace_back(step, number);
  }
}

/// Reads as TensorBoard does: the files by name, with each start dropping the points from its step.
Curves curves_of(const fs::path& run) {
  Curves curves;
  for (const auto& [path, bytes] : contents(run)) {
    if (!path.filename().string().starts_with("events.out.tfevents.")) continue;
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::size_t size = io::tfrecord::parse_header(rest).value() +
                               io::tfrecord::header_bytes + io::tfrecord::footer_bytes;
      read_event(io::tfrecord::payload_of(rest.substr(0, size)), curves);
      rest.remove_prefix(size);
    }
  }
  return curves;
}

TEST_CASE("the curves are those of metrics.jsonl, also where a job was killed after its save") {
  const TempDir folder;
  Job job{folder / "run"};
  job.options.checkpoints.steps = 4;
  job.run(7);
  fs::remove_all(job.checkpoint(7));
  job.run(8);
  job.run();

  Curves expected;
  std::ifstream log(job.out / "metrics.jsonl");
  for (std::string text; std::getline(log, text);) {
    const json line = json::parse(text);
    for (const auto& [key, tag] : {std::pair{"loss", "train/loss"},
                                   {"lr", "train/lr"},
                                   {"gradient_norm", "train/gradient_norm"},
                                   {"train_loss", "train/epoch_loss"},
                                   {"val_loss", "validation/loss"},
                                   {"val_accuracy", "validation/accuracy"}}) {
      if (line.contains(key)) expected[tag].emplace_back(line["step"], line[key]);
    }
  }
  Curves curves = curves_of(job.out);
  const Curve rates = curves.extract("train/examples_per_second").mapped();
  CHECK(curves == expected);
  CHECK(rates.size() == 7);
  for (const auto& [step, rate] : rates) CHECK(rate > 0);
}

TEST_CASE("named losses have curves, and reach callbacks, also from a checkpoint") {
  const TempDir folder;
  Job whole{folder / "whole"};
  whole.model = Model([](Graph& graph) {
    const Value x = nn::flatten(graph.input("image", {2, 6, 6}));
    graph.minimize("lr", nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
    graph.minimize("a \"copy\"", nn::mse(nn::linear("copy", x, 72), x), 0.5);
  });
  whole.options.eval_every = 1;
  whole.options.callbacks = {{.finish_if = [](const StepEvent& event) {
    return event.result.losses.at("lr") <= 0 || event.result.examples == 0;
  }}};
  CHECK(whole.run().steps == 12);

  // The first job leaves its step to the second to log.
  Job job = whole.in(folder / "resumed");
  job.options.max_time = std::chrono::milliseconds(0);
  job.run();
  CHECK(read_file(job.out / "metrics.jsonl").empty());
  job.options.max_time.reset();
  job.run(5);
  job.run();
  check_same_run(job, whole);

  json line;
  std::ifstream(job.out / "metrics.jsonl") >> line;
  const double first = line.at("loss_lr");
  const double second = line.at("loss_a \"copy\"");
  CHECK(std::abs(first + 0.5 * second - line.at("loss").get<double>()) < 1e-12);
  Curves curves = curves_of(job.out);
  CHECK(curves["train/loss_lr"].size() == 12);
  CHECK(curves["train/loss_a \"copy\""].at(0).second == static_cast<float>(second));
  CHECK(curves["validation/lr"].size() == 12);
}

TEST_CASE("an event file sorts after one from a host whose clock is ahead") {
  const TempDir folder;
  std::ofstream(folder / "events.out.tfevents.4000000000.z.1.0").close();
  CHECK(io::next_event_file(folder / "")
            .filename()
            .string()
            .starts_with("events.out.tfevents.4000000001."));
}

TEST_CASE("callbacks come when they are due, once across a resume, and change nothing") {
  const TempDir folder;
  Job plain{folder / "plain", 1};
  plain.runs_ahead = GENERATE(false, true);
  plain.options.eval_every = 5;
  plain.run();

  Job job = plain.in(folder / "called");
  Steps steps;
  Steps epochs;
  Steps evaluations;
  job.options.callbacks = {
      {After::step, 5, [&](const StepEvent& event) { steps.push_back(event.step); }},
      {After::epoch, 2, [&](const StepEvent& event) { epochs.push_back(event.step); }},
      {After::evaluation, 1, [&](const StepEvent& event) {
         if (event.validation->examples == 9) evaluations.push_back(event.step);
       }}};
  job.run(5);
  job.run();
  CHECK(steps == Steps{5, 10});
  CHECK(epochs == Steps{8});
  CHECK(evaluations == Steps{5, 10, 12});
  check_same_run(job, plain);
}

TEST_CASE("one rank's callback finishes the run on all, with an evaluation and a model") {
  const TempDir folder;
  std::int64_t last = 6;
  Steps evaluations;
  const auto fit = [&] {
    FitResult result;
    on_ranks(3, [&](Strategy& strategy) {
      Job job{folder / "run"};
      job.options.out = job.out;
      job.options.callbacks = {{.finish_if = [&](const StepEvent& event) {
        return strategy.rank() == 2 && event.step == last;
      }}};
      job.options.callbacks.push_back({After::evaluation, 1, [&](const StepEvent& event) {
                                         if (strategy.rank() == 0)
                                           evaluations.push_back(event.step);
                                       }});
      const FitResult own = Trainer(strategy, job.model, job.optimizer).fit(job.data, job.options);
      if (strategy.rank() == 0) result = own;
    });
    return result;
  };
  // The second call finds the run finished.
  for (int call = 0; call < 2; ++call) {
    const FitResult result = fit();
    CHECK((result.ending == Ending::callback && !result.stopped() && result.steps == 6));
    CHECK(Job{folder / "run"}.read("summary.json")["ending"] == "callback");
    CHECK(fs::exists(folder / "run/model.safetensors"));
    CHECK(curves_of(folder / "run")["validation/loss"].back().first == 6);
    CHECK(evaluations == Steps{4, 6});
    CHECK(Job{folder / "run"}.read("summary.json")["step_split_ms"]["compute"] > 0);
  }
  last = 9;
  CHECK(fit().steps == 9);
}

TEST_CASE("a resumed run is not asked about an evaluation that it never made") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.run(3);
  Steps asked;
  job.options.eval_every = 3;
  job.options.callbacks = {{.after = After::evaluation, .finish_if = [&](const StepEvent& event) {
                              asked.push_back(event.step);
                              return event.validation != nullptr;
                            }}};
  job.run();
  CHECK(asked == Steps{6});
}

TEST_CASE("callbacks that could never come, or that differ between ranks, are refused") {
  Job job;
  job.options.callbacks = {{.every = 0}};
  CHECK_THROWS_WITH(job.run(), mentions("every 0"));
  job.options.callbacks = {{.after = After::evaluation}};
  job.options.validation = nullptr;
  CHECK_THROWS_WITH(job.run(), mentions("no validation set"));
  const auto on_one_rank = [&](Strategy& strategy) {
    FitOptions options{.epochs = 1};
    if (strategy.rank() == 0) options.callbacks.emplace_back();
    Trainer(strategy, job.model, job.optimizer).fit(job.data, options);
  };
  CHECK_THROWS_WITH(on_ranks(2, on_one_rank), mentions("the callbacks"));
}

}  // namespace
}  // namespace lockstep::test
