// Real jobs of rank_program.cpp under mpirun.
#include <string>

#include "support/catch.hpp"
#include "support/process.hpp"

namespace lockstep::test {
namespace {

ProcessResult run_job(int ranks, const std::string& scenario, int culprit = -1) {
  return run_process(mpirun(ranks, {RANK_PROGRAM, scenario, std::to_string(culprit)}),
                     std::chrono::seconds(60));
}

/// Checks that the job failed with one message, which starts with `start`.
void check_failure(const ProcessResult& result, int exit_code, const std::string& start) {
  CAPTURE(result.err);
  CHECK(result.exit_code == exit_code);
  CHECK(occurrences(result.err, "rank_program: ") == 1);
  CHECK_THAT(result.err, mentions("rank_program: " + start));
}

TEST_CASE("every collective is right over MPI") {
  const int ranks = GENERATE(range(1, 10));
  const ProcessResult result = run_job(ranks, "correct");
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
  CHECK(result.out ==
        std::to_string(ranks) + " ranks, " + (ranks == 1 ? "ring over MPI\n" : "shared memory\n"));
}

TEST_CASE("a small /dev/shm gives the ring and a notice") {
  if (run_process({"unshare", "--mount", "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"}).exit_code !=
      0) {
    skip("it needs the right to mount");
  }
  const auto run_with = [](const std::string& size) {
    Command command{"unshare",
                    "--mount",
                    "sh",
                    "-c",
                    R"(mount -t tmpfs -o "size=$0" tmpfs /dev/shm && exec "$@")",
                    size};
    for (const std::string& word : mpirun(2, {RANK_PROGRAM, "sum-40-mib"})) command.push_back(word);
    const ProcessResult result = run_process(command);
    CAPTURE(result.err);
    CHECK(result.exit_code == 0);
    return result.out;
  };
  CHECK(run_with("128m") == "shared memory\n");
  CHECK_THAT(run_with("64m"),
             Catch::StartsWith("ring over MPI\nshared memory on ") && mentions("too small"));
}

TEST_CASE("an MPI without shared windows gives the ring and a notice") {
  const ProcessResult result =
      run_process(mpirun(2, {"env", "OMPI_MCA_osc=^sm", RANK_PROGRAM, "sum-40-mib"}));
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
  CHECK_THAT(result.out, Catch::StartsWith("ring over MPI\n") && mentions("cannot share memory"));
}

TEST_CASE("a program's own communicators are adopted at any thread level, and left as they were") {
  const ProcessResult result =
      run_process(mpirun(5, {HOST_PROGRAM, GENERATE("single", "multiple")}));
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
  CHECK(result.out == "13 3\n");
}

TEST_CASE("without a watchdog, a wait still ends") {
  const ProcessResult result = run_process(mpirun(3, {HOST_PROGRAM, "single", "stall"}));
  CHECK(result.exit_code == 1);
  CHECK_THAT(result.err, mentions("host_program: rank 0 (") &&
                             mentions("waited 0.3 s in collective 1, barrier"));
}

TEST_CASE("a launch that falls apart into lone ranks is refused") {
  const auto run_with = [](Command command) {
    command.insert(command.begin(),
                   {"env", "OMPI_MCA_pml=ob1", "OMPI_MCA_ess_singleton_isolated=1"});
    command.insert(command.end(), {RANK_PROGRAM, "slow"});
    return run_process(command);
  };
  const ProcessResult step = run_with({"SLURM_STEP_ID=0", "SLURM_NTASKS=4"});
  CHECK(step.exit_code == 2);
  CHECK_THAT(step.err, mentions("4 processes were launched") && mentions("srun --mpi=pmix"));
  CHECK_THAT(run_with({"PMI_SIZE=2"}).err, mentions("2 processes") && mentions("Use the mpirun"));
  CHECK(run_with({"SLURM_NTASKS=4"}).exit_code == 0);
  CHECK(run_with({"SLURM_STEP_ID=0", "SLURM_NTASKS=4", "SLURM_STEP_NUM_TASKS=1"}).exit_code == 0);
}

TEST_CASE("a rank that keeps alive outlasts the timeout") {
  const ProcessResult result = run_job(3, "slow", 0);
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
}

TEST_CASE("staged and direct sums of device memory are right over MPI") {
  const ProcessResult result = run_job(3, "device-routes");
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
}

TEST_CASE("a steady step allocates nothing") {
  const ProcessResult result = GENERATE(run_job(3, "steady"), run_job(1, "steady-on-threads"));
  CAPTURE(result.err);
  CHECK(result.exit_code == 0);
}

TEST_CASE("a process works, and fails, without mpirun") {
  CHECK(run_process({RANK_PROGRAM, "correct"}).exit_code == 0);
  check_failure(run_process({RANK_PROGRAM, "all-reject"}), 2, "bad input.");
}

TEST_CASE("an error of all ranks is printed once, and names none") {
  const int late = GENERATE(0, 3);
  check_failure(run_job(5, "all-reject", late), 2, "bad input.\n              Mend it.\n");
}

TEST_CASE("an error of one rank ends the job, and names the rank") {
  const int culprit = GENERATE(0, 2);
  const std::string name = "rank " + std::to_string(culprit) + " (";
  const ProcessResult waiting = run_job(3, "throw-while-others-wait", culprit);
  check_failure(waiting, 1, name);
  CHECK_THAT(waiting.err, mentions(" in step 7: out of luck."));
  CHECK(occurrences(waiting.err, "Read -1") + occurrences(waiting.err, "Segmentation") == 0);
  check_failure(run_job(3, "throw-while-others-compute", culprit), 2, name);
}

TEST_CASE("a mismatch shows both sides, and is no truncation error") {
  const ProcessResult result = run_job(3, "mismatch", 1);
  check_failure(result, 1, "the ranks disagree on collective 1");
  CHECK_THAT(result.err, mentions("of 10 f32") && mentions("of 500,000 f32"));
}

TEST_CASE("a stalled rank is named, even if the others have reached finalize") {
  const ProcessResult result = run_job(4, "stall", 2);
  check_failure(result, 1, "rank 2 (");
  CHECK_THAT(result.err, mentions("in step 7 stalled") && mentions("collective 2, finalize"));
}

TEST_CASE("a stopped rank is named, rank 0 included") {
  const int culprit = GENERATE(0, 2);
  const ProcessResult result = run_job(4, "stop", culprit);
  check_failure(result, 1, "no answer from rank " + std::to_string(culprit) + " (");
  CHECK_THAT(result.err, mentions("in step 7 waited 0.5 s in collective 2, all_reduce"));
}

}  // namespace
}  // namespace lockstep::test
