// Jobs whose ranks stall, stop, die or lose their link. They mostly wait, so several run at once.
#include <csignal>

#include "app/workspace.hpp"
#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

Command faulty(const std::string& arguments) {
  return Command{FAULTY_RANKS} + words(arguments);
}

Command on_hosts(const std::string& options, const Command& command) {
  return Command{script("netns-cluster"), "--linger", "30"} + words(options) + command;
}

/// Checks that a job failed with one message of ours, and returns that.
std::string failure_message(TrackedJob& job, const std::string& program = "faulty_ranks") {
  const ProcessResult result = job.finish();
  INFO(result.err);
  CHECK(result.exit_code == 1);
  CHECK(occurrences(result.err, program + ": ") == 1);
  return result.err;
}

TEST_CASE("a rank that stalls, stops, dies or strays on another host ends the job") {
  need_hosts();
  const TempDir folder;
  TrackedJob stalled(folder.path(), on_hosts("--ranks 1,2", faulty("stall 2")));
  TrackedJob stopped(folder.path(), on_hosts("--ranks 2,2", faulty("stop 3")));
  TrackedJob first(folder.path(), on_hosts("--ranks 2,1", faulty("stop 0")));
  TrackedJob killed(folder.path(), on_hosts("--ranks 1,2", faulty("die 1")));
  TrackedJob strayed(folder.path(), on_hosts("--ranks 1,1", faulty("barrier 1")));

  CHECK_THAT(failure_message(stalled),
             mentions("faulty_ranks: rank 2 (host1) in step 7 stalled") && mentions("all_reduce"));
  CHECK_THAT(failure_message(stopped), mentions("no answer from rank 3 (host1), while") &&
                                           mentions("in step 7") && mentions("all_reduce"));
  CHECK_THAT(failure_message(first), mentions("no answer from rank 0 (host0), while"));
  CHECK(killed.finish().exit_code != 0);
  CHECK_THAT(failure_message(strayed), mentions("rank 0 (host0) in step 7 called all_reduce") &&
                                           mentions("rank 1 (host1) in step 7 called barrier"));
}

TEST_CASE("a cut link ends the job on both sides, and each names the ranks that it lost") {
  need_hosts();
  const TempDir two;
  const TempDir three;
  TrackedJob halves(two.path(),
                    on_hosts("--ranks 2,2 --cut 1 --when now --logs .", faulty("cut 0 now")));
  TrackedJob headless(three.path(),
                      on_hosts("--ranks 1,1,1 --cut 0 --when now --logs .", faulty("cut 0 now")));
  const auto log = [](const TempDir& folder, int rank) {
    return read_file(folder / ("rank-" + std::to_string(rank) + ".log"));
  };

  CHECK(halves.finish().exit_code != 0);
  CHECK_THAT(log(two, 0), mentions("no answer from rank 2 (host1) and rank 3 (host1), while"));
  CHECK_THAT(log(two, 2), mentions("no answer from rank 0 (host0) and rank 1 (host0), while"));
  CHECK_THAT(log(two, 1) + log(two, 3), !mentions("faulty_ranks: "));

  CHECK(headless.finish().exit_code != 0);
  CHECK_THAT(log(three, 0), mentions("no answer from rank 1 (host1) and rank 2 (host2), while"));
  CHECK_THAT(log(three, 1), mentions("no answer from rank 0 (host0), while"));
  CHECK_THAT(log(three, 2), !mentions("faulty_ranks: "));
}

TEST_CASE("a stall that no rank waits on ends the job too, but slow work does not") {
  const TempDir folder;
  TrackedJob all(folder.path(), mpirun(2, faulty("stall all")));
  TrackedJob computing(folder.path(), mpirun(2, faulty("compute all")));
  TrackedJob trickling(folder.path(), mpirun(2, faulty("trickle 0")));

  CHECK_THAT(failure_message(all),
             mentions("in step 7 and rank 1 (") && mentions("did nothing for 2 s"));
  for (TrackedJob* slow : {&computing, &trickling}) {
    const ProcessResult result = slow->finish();
    INFO(result.err);
    CHECK(result.exit_code == 0);
  }
}

TEST_CASE("train_app names a rank 0 that is stopped, and leaves no process") {
  const TempDir folder;
  TrackedJob job(
      folder.path(),
      mpirun(2, Command{TRAIN_APP} +
                    words("--model mlp --data synthetic --steps 1000000 --timeout 3s --out run")));
  job.await(folder / "run/metrics.jsonl");
  REQUIRE(kill(job.processes_with("OMPI_COMM_WORLD_RANK=0").at(0), SIGSTOP) == 0);
  CHECK_THAT(failure_message(job, "train_app"), mentions("no answer from rank 0 (") &&
                                                    mentions(" in step ") &&
                                                    mentions("waited 3 s in "));
}

TEST_CASE("after kills at random moments, a run resumes to the unbroken run's bytes") {
  // mpirun would give the surviving ranks two seconds to end.
  const ProcessResult result =
      run_process({"env", "OMPI_MCA_odls_base_sigkill_timeout=0", script("fault-campaign"),
                   "--kills", "4", "--train-app", TRAIN_APP},
                  std::chrono::minutes(10));
  INFO(result.err);
  CHECK(result.exit_code == 0);
  CHECK_THAT(result.out, mentions("4 kills on 2 ranks"));
}

TEST_CASE("restart retries a failure a bounded number of times, and nothing else") {
  // The job exits with its next argument each time.
  const auto outcome = [](const std::string& codes) {
    const TempDir folder;
    const std::string job = R"sh(echo "$0" >> starts; shift $(($(wc -l < starts) - 1)); exit $1)sh";
    const Command restart{script("restart"), "--times", "2", "--delay", "0", "sh", "-c", job,
                          "a  $(b)"};
    const int code = TrackedJob(folder.path(), restart + words(codes)).finish().exit_code;
    return std::pair(occurrences(read_file(folder / "starts"), "a  $(b)\n"), code);
  };
  CHECK(outcome("1 137 0") == std::pair(3, 0));
  CHECK(outcome("1 1 137 0") == std::pair(3, 137));
  CHECK(outcome("1 2 0") == std::pair(2, 2));
  CHECK(outcome("75 0") == std::pair(1, 75));

  const ProcessResult forgetful = run_process({script("restart"), "mpirun", "build/train_app"});
  CHECK(forgetful.exit_code == 2);
  CHECK_THAT(forgetful.err, mentions("Add --out"));
}

TEST_CASE("restart turns SIGTERM into a stop that saves") {
  const Workspace space;
  TrackedJob job(space.path(),
                 Command{script("restart")} + mpirun(2, {TRAIN_APP}) +
                     words("--model mlp --data x.npy --labels y.npy --steps 1000000 --out run"));
  job.await(space / "run/metrics.jsonl");
  job.signal(SIGTERM);
  const ProcessResult result = job.finish();
  CHECK(result.exit_code == 75);
  CHECK_THAT(result.err, !mentions("restart: "));
  CHECK_THAT(read_file(space / "run/stopped.json"), mentions("SIGUSR1"));
}

}  // namespace
}  // namespace lockstep::test
