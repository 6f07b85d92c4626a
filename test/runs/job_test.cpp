// train_app as a cluster treats it: signalled, asked to stop, started twice, and short of disk.
#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "app/checks.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const std::string mlp = " --model mlp --batch-size 16 " + files;
/// It ends only when it is stopped.
const std::string endless = mlp + "--steps 100000000 --log-every 100000 --out run ";

/// A job in the background, which has taken its first step. Each rank leaves its pid in a file.
class Running {
 public:
  Running(const Workspace& space, int ranks, const std::string& options = "") : space_(space) {
    fs::remove(space / "run/metrics.jsonl");
    space.write("rank.sh", "echo $$ > pid$OMPI_COMM_WORLD_RANK; echo $PPID > pid-launcher\nexec " +
                               train_app() + endless + "--log-every 1 " + options);
    job_ = std::async(std::launch::async, [&, ranks] {
      return space.shell((ranks > 0 ? launcher(ranks) : "") + "sh rank.sh");
    });
    for (std::error_code error; fs::file_size(space / "run/metrics.jsonl", error) == 0 || error;) {
      if (job_.wait_for(5ms) == std::future_status::ready) FAIL(job_.get().err);
    }
  }

  std::string pid(const std::string& rank) const {
    return split(read_file(space_ / ("pid" + rank)), '\n').at(0);
  }
  void signal(const std::string& rank, int number) const {
    REQUIRE(kill(std::stoi(pid(rank)), number) == 0);
  }
  ProcessResult wait() { return job_.get(); }

 private:
  const Workspace& space_;
  std::future<ProcessResult> job_;
};

/// Returns the step.
std::int64_t check_stopped(const ProcessResult& result, const fs::path& run, const char* reason,
                           const std::string& detail) {
  INFO(result.out << result.err);
  REQUIRE(result.exit_code == 75);
  CHECK(occurrences(result.out, detail) == 1);
  CHECK(occurrences(result.err, "to resume the run") == 1);
  // No banner follows the command.
  CHECK_THAT(split(result.err, '\n').back(), mentions("train_app --model"));
  const Json stopped = Json::parse(read_file(run / "stopped.json"));
  CHECK(stopped["reason"] == reason);
  return stopped["step"];
}

TEST_CASE("a signal to any one rank stops all, and the next job goes on from that step") {
  const Workspace space;
  std::int64_t step = 0;
  for (const auto& [ranks, rank, signal, reason, name] :
       {std::tuple{2, "1", SIGUSR1, "signal", "SIGUSR1"},
        {3, "0", SIGTERM, "signal", "SIGTERM"},
        {2, "-launcher", SIGUSR1, "signal", "SIGUSR1"},
        {0, "", SIGINT, "interrupt", "SIGINT"}}) {
    Running job(space, ranks);
    job.signal(rank, signal);
    const ProcessResult result = job.wait();
    if (step > 0)
      CHECK_THAT(result.out, mentions("resuming from step " + std::to_string(step) + ":"));
    step = check_stopped(result, space / "run", reason, name);
  }
}

TEST_CASE("a signal stops stale training with sums under way, and the resume is exact") {
  const std::string stale = GENERATE("--staleness 3 ", "--staleness 3 --sync-every 5 ");
  const Workspace space;
  Running job(space, 2, stale);
  job.signal("1", SIGUSR1);
  const std::int64_t step = check_stopped(job.wait(), space / "run", "signal", "SIGUSR1") + 9;
  const std::string until = endless + stale + "--stop-at-step " + std::to_string(step);
  for (const std::string out : {"run", "unbroken"}) {
    CHECK(space.train(2, until + " --out " + out).exit_code == 75);
  }
  const std::string number = std::to_string(step);
  const fs::path last = "checkpoints/step-" + std::string(9 - number.size(), '0') + number;
  for (const char* file : {"model.safetensors", "optimizer.safetensors"}) {
    CHECK((read_file(space / "run" / last / file) == read_file(space / "unbroken" / last / file)));
  }
  CHECK_THAT(space.train(3, endless + stale + "--max-time 0.1s").out,
             mentions("resuming from step " + number));
}

TEST_CASE("a signal while the job starts is neither deadly nor lost") {
  const Workspace space;
  // Opening the pipe succeeds only while train_app reads it, and the options end after the signal.
  space.write("job.sh", "mkfifo options.toml\n" + train_app() + endless +
                            "--config options.toml &\n"
                            "{ kill -TERM $!; echo 'seed = 1'; } > options.toml\nwait $!");
  CHECK(check_stopped(space.shell("sh job.sh"), space / "run", "signal", "SIGTERM") == 1);
}

TEST_CASE("a second job is told who holds the folder, and `stop` ends the first") {
  const Workspace space;
  Running first(space, 2);
  const std::string holder = "the job with pid " + first.pid("0") + " on ";
  check_refused(space.shell(train_app() + endless), "run is in use by " + holder);
  const ProcessResult asked = space.shell(train_app() + " stop run");
  CHECK((asked.exit_code == 0 && asked.out.starts_with("asked " + holder)));
  check_stopped(first.wait(), space / "run", "request", "a stop was requested");
  check_refused(space.shell(train_app() + " stop run"), "no job is running in run");

  Running killed(space, 0);
  killed.signal("", SIGKILL);
  CHECK(killed.wait().exit_code == 128 + SIGKILL);
  check_refused(space.shell(train_app() + " stop run"), "no job is running in run");
  check_stopped(space.shell(train_app() + endless + "--max-time 0.1s"), space / "run", "time",
                "time is up");
}

TEST_CASE("a job stops before SLURM's limit, from its variable or from squeue") {
  const Workspace space;
  space.write("squeue", "#!/bin/sh\necho '78 UNLIMITED'; echo '77 0:03'");
  fs::permissions(space / "squeue", fs::perms::owner_all);
  for (const std::string variable :
       {"SLURM_JOB_END_TIME=$(($(date +%s) + 14))", "SLURM_JOB_ID=77"}) {
    // Set inside mpirun, which would otherwise look for the allocation.
    check_stopped(space.shell(launcher(1) + "env \"PATH=$PWD:$PATH\" " + variable + " " +
                              train_app() + endless),
                  space / "run", "time", "SLURM's time limit");
  }
}

TEST_CASE("the printed command resumes a run, whose files may have moved but not changed") {
  const Workspace space;
  space.write("it's my.toml", "family = \"mlp\"\n");
  const std::string options = " --batch-size 16 --dropout 0.2 --epochs 3" + validation;
  const std::string model = " --model \"it's my.toml\"";
  train(space, 1, model + options + files + "--seed 1", "first");
  const std::string tuning = options + "--init first/model.safetensors";
  train(space, 1, model + tuning + files, "unbroken");

  const ProcessResult stopped = space.train(1, model + tuning + files + "--stop-at-step 4");
  const fs::path run = *fs::directory_iterator(space / "runs");
  CHECK(check_stopped(stopped, run, "step", "the step to stop at") == 4);
  const std::string command = split(stopped.err, '\n').back();
  check_refused(space.shell(command + " --lr 0.5"), "in which --lr is 0.002, and now it is 0.5");
  check_refused(space.shell(command + " --init unbroken/model.safetensors"), "--init");
  std::string labels = read_file(space / "y.npy");
  labels.back() ^= 1;
  space.write("other.npy", labels);
  check_refused(space.shell(command + " --labels other.npy"), "the training set's fingerprint");
  check_stopped(space.shell(command + " --stop-at-step 5"), run, "step", "resuming from step 4");

  fs::remove_all(space / "first");
  fs::rename(space / "x.npy", space / "val/moved.npy");
  space.write("moved.toml", "# A comment changes nothing.\nfamily = \"mlp\"\n");
  const std::string moved = train_app() + tuning + " --model moved.toml --data val/moved.npy " +
                            "--labels y.npy --timeout 1h --threads 1 --out runs/*";
  require_success(space.shell(moved));
  CHECK(same_model(run, space / "unbroken"));
  CHECK(read_file(run / "metrics.jsonl") == read_file(space / "unbroken/metrics.jsonl"));

  const ProcessResult again = space.shell(moved);
  CHECK((again.exit_code == 0 && occurrences(again.out, "already finished") == 1));
  const ProcessResult longer = space.shell(moved + " --epochs 30");
  require_success(longer);
  CHECK_THAT(longer.out, mentions("extended from 9 to 90 steps, so its schedule has changed"));
  CHECK_THAT(read_file(run / "config.toml"), mentions("epochs = 30") && mentions("moved.npy"));
}

// Never change a value: the runs that users have would be refused, as runs on other data.
TEST_CASE("each format's data keeps the fingerprint under which runs know it") {
  const Workspace space;
  fs::copy(DATA_FIXTURES, space / "all", fs::copy_options::recursive);
  space.write("data_batch_1.bin", std::string(3073, '\1') + std::string(3073, '\2'));
  space.write("text.txt", "one step after another");
  space.write("tokens.bin", std::string("o\0n\0e\0 \0s\0t\0e\0p\0", 16));
  const auto [data, fingerprint] = GENERATE(table<std::string, std::string>(
      {{"x-idx3-ubyte --labels y-idx1-ubyte", "acc2ea28783ae4da"},
       {"all/x.npy --labels all/y.npy --val-split 0.25", "68a5bbdf7e555184"},
       {"all/keras.npz", "c2fafe396dd7eff0"},
       {"all/table.csv.gz", "3be5c0f8cb0adb4a"},
       {"all/png-*.tfrecord", "528e1d5e93964e36"},
       {"all/png-*.tar.gz", "58d9a8ad6f0c49e3"},
       {"all/images", "377c560d72da41d9"},
       {"data_batch_1.bin", "bf28993cb2d72547"},
       {"synthetic", "67c32c4efb439a70"},
       {"text.txt --model gpt-nano --context 4", "17019773e488fc56"},
       {"tokens.bin --model gpt-nano --context 4", "94be0c5e94a94c26"}}));
  CAPTURE(data);
  require_success(space.shell("env LOCKSTEP_CACHE=cache " + train_app() +
                              " --model mlp --steps 1 --checkpoint-every 0 --out run --data " +
                              data));
  const Json settings = Json::parse(read_file(space / "run/run.json")).at("settings");
  CHECK_THAT(settings.at("train_data.fingerprint").get<std::string>(), mentions(fingerprint));
}

TEST_CASE("a save that takes longer than the timeout does not end the job") {
  const Workspace space;
  Running job(space, 2, "--timeout 3s --checkpoint-every 1h");
  // A save opens the log to sync it, and a pipe does not open until it has a writer.
  require_success(space.shell("mkfifo pipe"));
  fs::rename(space / "pipe", space / "run/metrics.jsonl");
  job.signal("1", SIGUSR1);
  // An idle rank is given three seconds more than the timeout.
  std::this_thread::sleep_for(7s);
  CHECK_FALSE(fs::exists(space / "run/checkpoints"));
  const std::fstream writer(space / "run/metrics.jsonl");
  check_stopped(job.wait(), space / "run", "signal", "SIGUSR1");
}

TEST_CASE("a disk without room ends the job with code 1, and the last checkpoint stays whole") {
  const Workspace space;
  const std::string options = endless + "--checkpoint-every 2 ";
  check_stopped(space.train(2, options + "--stop-at-step 3"), space / "run", "step", "stopped");
  // MPI's own files are made by then, and are larger.
  Running job(space, 2, "--checkpoint-every 1s");
  require_success(space.shell("prlimit --fsize=200000 --pid " + job.pid("0")));
  const ProcessResult full = job.wait();
  INFO(full.out << full.err);
  CHECK(full.exit_code == 1);
  CHECK(occurrences(full.err, "train_app: ") == 1);
  CHECK_THAT(full.err, mentions("File too large") && mentions("the same command"));
  CHECK_FALSE(fs::exists(space / "run/stopped.json"));

  const ProcessResult next = space.train(2, options + "--max-time 0.1s");
  check_stopped(next, space / "run", "time", "resuming from step");
  CHECK_THAT(next.out, !mentions("damaged"));
}

}  // namespace
}  // namespace lockstep::test
