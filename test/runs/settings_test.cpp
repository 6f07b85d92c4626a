// The settings that a run stores: what they refuse, their keys, and their migration from format 1.
#include "checkpoint/records.hpp"
#include "runs/job.hpp"

namespace lockstep::test {
namespace {

TEST_CASE("what would change the training is refused by name, and the run is left as it is") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.options.settings = {{"--mood", "caf\xE9"}, {"--plan", "a\nb\nc\n"}};
  job.run(5);
  const auto refused = [&](const std::function<void(Job&)>& change, const std::string& cause) {
    Job changed = job;
    change(changed);
    check_refused(changed, cause);
  };
  refused([](Job& j) { j.trainer.seed = 3; }, "seed` is 0, and now it is 3");
  refused([](Job& j) { j.trainer.clip_norm = 1; }, "clip_norm` is 0");
  refused([](Job& j) { j.trainer.micro_batch = 2; }, "makes local) is sync, and now it is local");
  refused([](Job& j) { j.trainer.freeze = {"fc"}; }, "freeze` is []");
  refused([&](Job& j) { j.trainer.init = job.checkpoint(5) / "model.safetensors"; },
          "init` is not given");
  refused([](Job& j) { j.optimizer = optim::AdamW{.lr = 0.5}; }, "lr is 0.01, and now it is 0.5");
  refused([](Job& j) { j.model = tiny_model(); }, "another model");
  refused([](Job& j) { j.options.batch_size = 8; }, "batch_size` is 7, and now it is 8");
  refused([](Job& j) { j.options.shuffle = false; }, "shuffle` is true");
  refused([](Job& j) { j.options.schedule.warmup_steps = 1; }, "warmup_steps` is 2");
  refused([](Job& j) { j.options.schedule.decay = optim::Decay::step; }, "decay` is cosine");
  refused([](Job& j) { j.options.monitor.metric = "accuracy"; }, "metric` is loss");
  refused([](Job& j) { j.options.settings[0].value = "tea"; }, "--mood is caf");
  refused([](Job& j) { j.options.settings[1].value = "a\nx\nc\n"; },
          "with b, and now it is one with x");
  refused([](Job& j) { j.data = std::make_shared<Probe>(23); },
          "the size of the training set is 22");
  refused([](Job& j) { j.data = std::make_shared<Probe>(22, nullptr, 2); },
          "the training set's fingerprint");
  refused([](Job& j) { j.options.validation = nullptr; },
          "the size of the validation set is 9, and now it is not given");

  // Before the first checkpoint too.
  fs::rename(job.out / "checkpoints", folder / "checkpoints");
  refused([](Job& j) { j.trainer.seed = 3; }, "seed` is 0");
  fs::rename(folder / "checkpoints", job.out / "checkpoints");

  job.options.settings.push_back({"--of-a-later-release", "1"});
  job.options.skip_bad = job.options.log_every = job.options.eval_every = 2;
  CHECK(job.run().steps == 12);
}

TEST_CASE("a change to a group, a rule, Nesterov's form or the average is refused", "[optim]") {
  const TempDir folder;
  const auto descend = [](optim::Parameter& p) { p.weight -= p.lr * p.gradient; };
  const optim::Groups groups{
      {{"fc", optim::Sgd{.momentum = 0.9}}, {"*.bias", optim::Custom{"plain", 0.01, 0, descend}}},
      optim::Muon{}};
  Job job{.out = folder / "run", .ranks = 1, .optimizer = groups, .trainer = {.ema = 0.9}};
  job.run(2);
  const auto refused = [&](const std::function<void(optim::Groups&)>& change,
                           const std::string& cause) {
    Job changed = job;
    change(std::get<optim::Groups>(changed.optimizer));
    check_refused(changed, cause);
  };
  using optim::Groups;
  refused([](Groups& g) { g.rest = optim::Muon{.momentum = 0.5}; }, "momentum is 0.95, and now");
  refused([](Groups& g) { g.rest = optim::Adam{}; }, "optimizer is muon, and now it is adam");
  refused([](Groups& g) { g.groups.clear(); }, "groups` is [fc, *.bias], and now it is not given");
  refused([](Groups& g) { std::get<optim::Sgd>(g.groups[0].optimizer).lr = 1; },
          "the \"fc\" group's optimizer's lr is 0.01, and now it is 1");
  refused([](Groups& g) { std::get<optim::Sgd>(g.groups[0].optimizer).nesterov = true; },
          "nesterov is not given, and now it is true");
  refused([](Groups& g) { std::get<optim::Custom>(g.groups[1].optimizer).name = "other"; },
          "is plain, and now it is other");
  CHECK(job.run(3).steps == 3);
  job.trainer.ema = 0;
  check_refused(job, "ema` is 0.9, and now it is not given");
}

TEST_CASE("a job that ran out of memory before its first checkpoint may add a micro-batch") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.run(1);
  fs::remove_all(job.out / "checkpoints");
  job.trainer.micro_batch = 4;
  CHECK(job.run().steps == 12);
  job.trainer.micro_batch = 0;
  CHECK(job.run().ending == Ending::finished);
}

// Users' runs have these keys and values. If this fails, the change needs a migration.
TEST_CASE("format 2 stores each setting under its key") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.options.settings = {{"dropout", "0.2"}};
  job.run(1);
  const json record = job.read("run.json");
  CHECK(record["format_version"] == 2);
  CHECK(record["user_settings"] == json{{"dropout", "0.2"}});
  CHECK(record["settings"] == json::parse(R"({
    "train_data.size": "22", "train_data.fields": "f32 [2, 6, 6], i32 []",
    "train_data.fingerprint": "0000000000000001",
    "validation_data.size": "9", "validation_data.fields": "f32 [2, 6, 6], i32 []",
    "validation_data.fingerprint": "0000000000000001",
    "seed": "0", "optimizer": "adamw", "optimizer.lr": "0.01", "optimizer.weight_decay": "0.01",
    "optimizer.beta1": "0.9", "optimizer.beta2": "0.999", "optimizer.epsilon": "1e-08",
    "clip_norm": "0", "freeze": "[]", "exact": "false", "sync_every": "1", "compression": "none",
    "batch_size": "7", "shuffle": "true", "shard_by": "example", "schedule.decay": "cosine",
    "schedule.min_lr": "0", "schedule.factor": "0.1", "schedule.warmup_steps": "2",
    "schedule.milestones": "[]", "monitor.metric": "loss", "monitor.higher_is_better": "false",
    "batch_norm": "sync"})"));
}

TEST_CASE("no stored setting goes unchecked, and none that is missing passes") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.run(1);
  const fs::path path = job.checkpoint(1) / "manifest.json";
  Json record = read_record(path);
  record.erase("checksum");
  const Json settings = record["settings"];
  for (const auto& setting : settings.items()) {
    CAPTURE(setting.key());
    record["settings"] = settings;
    record["settings"][setting.key()] = "other";
    write_record(path, record);
    check_refused(job, "is other, and now it is");
    record["settings"].erase(setting.key());
    write_record(path, record);
    check_refused(job, "is not given, and now it is");
  }
  record["settings"] = settings;
  record["settings"]["renamed"] = "1";
  write_record(path, record);
  check_refused(job, "the setting \"renamed\", which this release does not have");
}

// Never make this fixture anew: it stands for the runs that users have. It is `Job` at step 6.
TEST_CASE("a run that was saved in format 1 resumes") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  const FitResult expected = unbroken.run();
  Job job = unbroken.in(folder / "run");
  fs::copy(FIXTURES "/format-1", job.out, fs::copy_options::recursive);
  Job changed = job;
  changed.optimizer = optim::AdamW{.lr = 0.01, .beta2 = 0.99};
  check_refused(changed, "beta2 is 0.999, and now it is 0.99");
  // A job that started again would stop there.
  const FitResult result = job.run(6);
  CHECK((result.steps == 12 && result.examples_seen == 66));
  CHECK(result.train_loss == Approx(expected.train_loss).epsilon(1e-3));
  CHECK(relative_distance(job, unbroken) < 2e-3);
}

TEST_CASE("a run of format 1 resumes on arrays that now stay on disk, and then knows them anew") {
  const TempDir folder;
  Job job{folder / "run"};
  fs::copy(FIXTURES "/format-1", job.out, fs::copy_options::recursive);
  const auto use_data = [&](std::uint64_t fingerprint, bool has_large_arrays) {
    const auto probe = std::make_shared<Probe>(22, nullptr, fingerprint);
    probe->asks.has_large_arrays = has_large_arrays;
    job.data = probe;
  };
  use_data(2, false);
  check_refused(job, "the training set's fingerprint");
  use_data(2, true);
  CHECK(job.run(9).steps == 9);
  use_data(3, true);
  check_refused(job, "the training set's fingerprint");
}

TEST_CASE("each phrase of format 1 becomes the settings that a new run stores") {
  const TempDir folder;
  Job job{folder / "run", 1};
  Json old = Json::parse(read_file(FIXTURES "/format-1/run.json"));
  Json& phrases = old["settings"];
  const char* const batch_norm = "batch norm (which --micro-batch makes local)";
  SECTION("SGD with exact sums") {
    job.optimizer = optim::Sgd{.lr = 0.5, .momentum = 0.25, .weight_decay = 1e-5};
    job.trainer = {.micro_batch = 4, .exact = true};
    phrases["the optimizer"] =
        "sgd with lr 0.5, momentum 0.25, weight decay 1e-05, on exact sums of micro-batches of 4";
    phrases[batch_norm] = "local";
  }
  SECTION("LARS with local SGD") {
    job.optimizer = optim::Lars{};
    job.trainer.sync_every = 12;
    phrases["the optimizer"] =
        "lars with lr 1, momentum 0.9, weight decay 0, trust 0.001, averaged every 12 steps";
    phrases[batch_norm] = "local";
  }
  SECTION("LAMB with compression") {
    job.optimizer = optim::Lamb{};
    job.trainer.compression = Compression::bf16;
    phrases["the optimizer"] =
        "lamb with lr 0.001, betas 0.9 and 0.999, epsilon 1e-06, weight decay 0.01, on sums of "
        "bf16";
    phrases["compression"] = "bf16";
  }
  SECTION("first weights, another metric and no validation set") {
    Job first = job.in(folder / "first");
    first.run(1);
    job.trainer.init = first.checkpoint(1) / "model.safetensors";
    phrases["the start (--init)"] = "a file with checksum " + checksum_of_file(job.trainer.init);
    job.options.monitor = {.metric = "top 5", .higher_is_better = true};
    phrases["the best evaluation"] = "the highest top 5";
    job.options.validation = nullptr;
    phrases["the validation data"] = "none";
  }
  SECTION("the user's own") {
    job.options.settings = {{"--model", "a\nb\n"}, {"--dropout", ""}, {"mood", "not given"}};
    phrases.update({{"--model", "a model file\na\nb\n"}, {"--dropout", "not given"}});
    phrases["mood"] = "not given";
    job.options.settings.push_back({"data-digest", "12ab"});
    phrases["the training data's digest"] = "12ab";
  }
  job.run(1);
  migrate_from_format_1(old);
  for (const char* part : {"settings", "user_settings"}) {
    CHECK(json::parse(old[part].dump()) == job.read("run.json")[part]);
  }
}

}  // namespace
}  // namespace lockstep::test
