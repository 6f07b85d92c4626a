// train_app on storage that hangs or fails, and with output that nobody reads. The jobs mostly
// wait, so several run at once.
#include <csignal>
#include <list>
#include <thread>

#include "app/workspace.hpp"
#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const std::string training = "--model mlp --threads 1 --data x.npy --labels y.npy --batch-size 8 ";

Command app(const std::string& options) {
  return Command{TRAIN_APP} + words(options);
}

/// See faulty_files.cpp.
Command with_fault(const std::string& fault, const std::string& file, const Command& command) {
  return Command{"env", std::string("LD_PRELOAD=") + FAULTY_FILES,
                 "ASAN_OPTIONS=verify_asan_link_order=0", "FILE_FAULT=" + fault,
                 "FAULTY_FILE=" + file} +
         command;
}

ProcessResult expect_exit(int exit_code, TrackedJob&& job) {
  const ProcessResult result = job.finish();
  INFO(result.out << result.err);
  CHECK(result.exit_code == exit_code);
  return result;
}

/// Checks that a job failed with one message, and returns that.
std::string last_words(TrackedJob& job) {
  const std::string errors = expect_exit(1, std::move(job)).err;
  INFO(errors);
  CHECK(occurrences(errors, "train_app: ") == 1);
  return errors;
}

TEST_CASE("a read that never returns ends any command, however its ranks were launched") {
  const Workspace space;
  expect_exit(75, {space.path(), app(training + "--steps 4 --stop-at-step 2 --out stopped")});
  expect_exit(0, {space.path(), app(training + "--steps 1 --out done")});
  fs::copy(space / "stopped", space / "copy", fs::copy_options::recursive);
  fs::copy(space / "stopped", space / "third", fs::copy_options::recursive);
  space.write("third/.lock", "");
  space.write("hang", "");
  space.write("options.toml", "timeout = \"2s\"");
  const auto hanging = [](const std::string& file, const std::string& options) {
    return with_fault("hang", file, app(options + " --timeout 2s"));
  };
  const std::string resume = training + "--steps 4 --out ";

  std::list<TrackedJob> jobs;
  for (const Command& command :
       {with_fault("hang", "x.npy", app(training + "--config options.toml")),
        hanging("x.npy", training + "--replicas 2"), mpirun(2, hanging("x.npy", training)),
        hanging("options.toml", training + "--config options.toml"),
        hanging("optimizer.safetensors", resume + "stopped"),
        hanging("optimizer.safetensors", resume + "copy --replicas 2"),
        hanging("model.safetensors", "eval done --data x.npy --labels y.npy"),
        hanging("x.npy", "predict done --data x.npy --to answers.csv"),
        hanging("config.toml", "generate done"),
        hanging("x.npy", "data --data x.npy --labels y.npy"), hanging(".lock", "stop third")}) {
    jobs.emplace_back(space.path(), command);
  }
  for (TrackedJob& job : jobs) {
    CHECK_THAT(last_words(job), mentions("train_app: rank ") && mentions(" stalled "));
  }
}

TEST_CASE("a read that hangs in mid-run ends a lone rank, and ranks that are threads") {
  const std::string replicas = GENERATE("1", "2");
  const TempDir folder;
  fs::copy(SOURCE_ROOT "/test/data/files/fixtures/images", folder / "images",
           fs::copy_options::recursive);
  TrackedJob job(folder.path(),
                 with_fault("hang", "/images/",
                            app("--model mlp --threads 1 --data images --batch-size 2 --out run "
                                "--steps 1000000 --timeout 3s --replicas " +
                                replicas)));
  job.await(folder / "run/metrics.jsonl");
  folder.write("hang", "");
  CHECK_THAT(last_words(job), mentions(" in step ") && mentions(" stalled "));
}

TEST_CASE("a rank that is stopped before MPI is up ends the job, and is named") {
  const TempDir folder;
  folder.write("options.toml", "timeout = \"2s\"");
  const auto stopping = [](const char* rank, const std::string& options) {
    return mpirun(3,
                  Command{"sh", "-c", R"([ $PMIX_RANK != $0 ] || kill -STOP $$; exec "$@")", rank} +
                      app(options));
  };
  TrackedJob first(folder.path(), stopping("0", "doctor --timeout 2s"));
  TrackedJob last(folder.path(), stopping("2", "--data synthetic --config options.toml"));
  CHECK_THAT(last_words(last), mentions("while MPI was starting") && mentions("stopped rank 2 ("));
  CHECK_THAT(last_words(first), mentions("stopped rank 0 ("));
}

TEST_CASE("slow storage, a pager and a suspension are no stalls") {
  const Workspace space;
  space.write("long.toml", std::string(70 << 10, '#'));
  TrackedJob slow(
      space.path(),
      with_fault("slow", "long.toml",
                 app("data --data x.npy --labels y.npy --config long.toml --timeout 1s")));

  // The pipe is full from the start.
  const auto paged = [](const Command& command) {
    return Command{"bash",
                   "-o",
                   "pipefail",
                   "-c",
                   R"({ head -c 65536 /dev/zero; "$@"; } | { sleep 12; cat >/dev/null; })",
                   "-"} +
           command;
  };
  const std::string briefly = training + "--steps 2 --timeout 3s --out ";
  TrackedJob alone(space.path(), paged(app(briefly + "alone")));
  TrackedJob threads(space.path(), paged(app(briefly + "threads --replicas 2")));
  TrackedJob ranks(space.path(), mpirun(2, paged(app(briefly + "ranks"))));

  TrackedJob suspended(space.path(), app(training + "--steps 1000000 --timeout 1s --out run"));
  suspended.await(space / "run/metrics.jsonl");
  suspended.signal(SIGSTOP);
  std::this_thread::sleep_for(6s);
  suspended.signal(SIGCONT);
  suspended.signal(SIGUSR1);
  expect_exit(75, std::move(suspended));
  for (TrackedJob* job : {&slow, &alone, &threads, &ranks}) expect_exit(0, std::move(*job));
}

TEST_CASE("storage that fails does not make a checkpoint damaged") {
  const Workspace space;
  const std::string run = training + "--steps 4 --checkpoint-every 1 --out run ";
  expect_exit(75, {space.path(), app(run + "--stop-at-step 2")});
  for (const std::string file : {"manifest.json", "optimizer.safetensors"}) {
    TrackedJob job(space.path(), with_fault("broken", "step-000000002/" + file, app(run)));
    CHECK_THAT(last_words(job), mentions("Input/output error") && !mentions("damaged"));
    REQUIRE(fs::exists(space / "run/checkpoints/step-000000002"));
  }
  CHECK_THAT(expect_exit(0, {space.path(), with_fault("stale", "step-000000002/", app(run))}).out,
             mentions("resuming from step 2") && !mentions("damaged"));
}

}  // namespace
}  // namespace lockstep::test
