// Each delay is a hundred times the rest of a step, so that no load on the machine can hide it.
#include <filesystem>

#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

std::string output_of(const Command& command, int exit_code = 0) {
  const ProcessResult job = run_process(command);
  INFO(job.out << job.err);
  REQUIRE(job.exit_code == exit_code);
  return job.out;
}

}  // namespace

TEST_CASE("the closing report blames one rank's slow input on input") {
  const std::string output = output_of(mpirun(2, {DELAYED_JOB, "input"}));
  CHECK_THAT(output, mentions("input is the bottleneck: rank 1 ("));
  // Its one evaluation is slow too, but cannot be made rarer.
  CHECK_THAT(output, !mentions("eval_every"));
}

TEST_CASE("the closing report names a rank that computes slowly") {
  CHECK_THAT(
      output_of(mpirun(2, {DELAYED_JOB, "compute"})),
      mentions("waiting is the bottleneck: rank 1 (") && mentions("try `FitOptions::balance`"));
}

TEST_CASE("the closing report blames a slow link on communication") {
  need_slow_links();
  CHECK_THAT(output_of({script("netns-cluster"), "--rate", "10mbit", DELAYED_JOB, "none"}),
             mentions("communication is the bottleneck") && mentions("Compression::bf16"));
}

TEST_CASE("train_app resumes with --trace and --profile a run that had neither") {
  const TempDir run;
  const Command train = words(TRAIN_APP " --model mlp --data synthetic --steps 4 --batch-size 4") +
                        Command{"--replicas", "2", "--out", run / "run"};
  output_of(train + words("--stop-at-step 2"), 75);
  CHECK_THAT(output_of(train + words("--trace --profile")),
             mentions("linear backward weights") && mentions("a step took"));
  CHECK(std::filesystem::exists(run / "run/trace.json"));
  CHECK(std::filesystem::exists(run / "run/profile.json"));
}

TEST_CASE("the example of callbacks reports, and finishes once it is good enough") {
  CHECK_THAT(output_of(mpirun(2, {CALLBACKS})),
             mentions("step 20 had the loss") && mentions("good enough after"));
}

}  // namespace lockstep::test
