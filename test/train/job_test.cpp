#include "data/fashion_mnist.hpp"
#include "support/catch.hpp"
#include "support/process.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {

TEST_CASE("an exception on one rank ends the job with its message") {
  const ProcessResult job = run_process(mpirun(3, {JOB, "throw"}), std::chrono::seconds(60));
  CAPTURE(job.out, job.err);
  CHECK(job.exit_code == 1);
  CHECK(occurrences(job.err, "the disk caught fire") == 1);
  CHECK_THAT(job.err, mentions("rank 1"));
}

TEST_CASE("a steady step allocates nothing") {
  const TempDir folder;
  const ProcessResult job = run_process(mpirun(2, {JOB, "allocations", folder / "run"}));
  CAPTURE(job.err);
  CHECK(job.exit_code == 0);
  CHECK_THAT(job.out, mentions("steady 0, control 2"));
}

TEST_CASE("the README's example learns Fashion-MNIST on two ranks") {
  need_fashion_mnist();
  const ProcessResult job = run_process(mpirun(2, {OWN_MODEL}));
  CAPTURE(job.out, job.err);
  REQUIRE(job.exit_code == 0);
  const std::string key = "val_accuracy ";
  CHECK(std::stod(job.out.substr(job.out.rfind(key) + key.size())) > 0.8);
}

}  // namespace lockstep::test
