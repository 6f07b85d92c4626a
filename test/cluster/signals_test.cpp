// What signals do to a process that no launcher stands in front of.
#include <csignal>
#include <fstream>
#include <thread>

#include <sys/stat.h>

#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

const Command endless =
    Command{"env", "--default-signal=HUP,PIPE", TRAIN_APP} +
    words("--model mlp --threads 1 --data synthetic --batch-size 2 --steps 100000000 --out run");

void check_saved(TrackedJob& job, const TempDir& folder, const std::string& cause) {
  const ProcessResult result = job.finish();
  INFO(result.err);
  CHECK(result.exit_code == 75);
  CHECK_THAT(read_file(folder / "run/stopped.json"), mentions(cause));
}

TEST_CASE("a lone rank saves when it loses its terminal, or the reader of its output") {
  const TempDir hung_up;
  TrackedJob job(hung_up.path(), endless);
  job.await(hung_up / "run/metrics.jsonl");
  job.signal(SIGHUP);
  check_saved(job, hung_up, "SIGHUP");

  const TempDir cut;
  TrackedJob piped(cut.path(),
                   Command{"bash", "-o", "pipefail", "-c", R"("$@" | head -n 1)", "-"} + endless);
  check_saved(piped, cut, "SIGPIPE");
}

TEST_CASE("under nohup, a job outlives its terminal") {
  const TempDir folder;
  TrackedJob job(folder.path(), Command{"nohup"} + Command(endless.begin() + 2, endless.end()));
  job.await(folder / "run/metrics.jsonl");
  job.signal(SIGHUP);
  const std::size_t logged = read_file(folder / "run/metrics.jsonl").size();
  while (occurrences(read_file(folder / "run/metrics.jsonl").substr(logged), "\n") < 2) {
    REQUIRE_FALSE(std::filesystem::exists(folder / "run/stopped.json"));
    std::this_thread::sleep_for(10ms);
  }
  job.signal(SIGUSR1);
  check_saved(job, folder, "SIGUSR1");
}

TEST_CASE("a second SIGTERM ends a process, unless a launcher only repeats the first") {
  const TempDir folder;
  // The job waits for its options in the pipe, with its handlers installed.
  REQUIRE(mkfifo((folder / "options").c_str(), 0600) == 0);
  const Command waiting = endless + words("--config options");
  {
    TrackedJob job(folder.path(), waiting);
    const std::ofstream options(folder / "options");
    job.signal(SIGTERM);
    std::this_thread::sleep_for(1s);
    job.signal(SIGTERM);
    CHECK(job.finish().exit_code == 128 + SIGTERM);
  }
  std::filesystem::create_symlink("/bin/sh", folder / "slurmstepd");
  const char* const preempt =
      R"("$@" & { kill $!; sleep 1; kill $!; echo 'seed = 1'; } > options; wait $!)";
  TrackedJob job(folder.path(), Command{"./slurmstepd", "-c", preempt, "-"} + waiting);
  check_saved(job, folder, "SIGTERM");
}

TEST_CASE("a signal in a fit without a folder does not exit as if the run were saved") {
  const ProcessResult result = run_process({OWN_FIT, "signal", GENERATE("1", "2")});
  CHECK(result.exit_code == 1);
  CHECK_THAT(result.err, mentions("no checkpoint was saved") && !mentions("same command"));
}

TEST_CASE("a program may idle between its calls, but not in fit") {
  Process between({OWN_FIT, "idle-after", "1"});
  Process inside({OWN_FIT, "idle-inside", "1"});
  CHECK(between.wait().exit_code == 0);
  const ProcessResult stalled = inside.wait();
  CHECK(stalled.exit_code == 1);
  CHECK_THAT(stalled.err, mentions("own_fit: rank 0 (") && mentions("in step 1 stalled"));
}

}  // namespace
}  // namespace lockstep::test
