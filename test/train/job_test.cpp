#include "data/fashion_mnist.hpp"
#include "support/catch.hpp"
#include "support/process.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

/// The number after the last `key` in a text.
double last_number(const std::string& text, const std::string& key) {
  REQUIRE_THAT(text, mentions(key));
  return std::stod(text.substr(text.rfind(key) + key.size()));
}

}  // namespace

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

TEST_CASE("a job whose fit has stopped asks to go on only if that has saved") {
  const TempDir folder;
  CHECK(run_process({JOB, "stop", folder / "run"}).exit_code == 75);
  CHECK(run_process({JOB, "stop", ""}).exit_code == 0);
}

TEST_CASE("a loop with several losses allocates nothing, and may pause") {
  const ProcessResult job = run_process(mpirun(2, {JOB, "loop"}));
  CAPTURE(job.err);
  CHECK(job.exit_code == 0);
  CHECK_THAT(job.out, mentions("steady 0, control 2"));
}

TEST_CASE("the example with two losses learns both, and goes on from its checkpoint") {
  const TempDir folder;
  const ProcessResult job = run_process(mpirun(2, {TWO_LOSSES, folder / "checkpoints"}));
  CAPTURE(job.out, job.err);
  REQUIRE(job.exit_code == 0);
  CHECK(occurrences(job.out, "step ") == 3);
  CHECK(last_number(job.out, "validation accuracy ") > 0.97);
  CHECK(last_number(job.out, "validation length ") < 0.02);

  const ProcessResult again = run_process(mpirun(2, {TWO_LOSSES, folder / "checkpoints"}));
  CHECK(again.exit_code == 0);
  CHECK(occurrences(again.out, "step ") == 0);
  CHECK(last_number(again.out, "validation loss ") == last_number(job.out, "validation loss "));
}

TEST_CASE("the example with an operation of its own learns a sine") {
  const ProcessResult job = run_process(mpirun(2, {OWN_OPERATION}));
  CAPTURE(job.out, job.err);
  REQUIRE(job.exit_code == 0);
  CHECK(last_number(job.out, "loss ") < 0.02);
}

TEST_CASE("the examples of a Llama, a U-Net, Lion and distillation learn their tasks") {
  const auto output_of = [](const Command& command) {
    const ProcessResult job = run_process(mpirun(2, command));
    CAPTURE(job.out, job.err);
    REQUIRE(job.exit_code == 0);
    return job.out;
  };
  // Three of 16 tokens are random, which costs 0.65.
  const std::string llama = output_of({LLAMA});
  CHECK(last_number(llama, "val_loss ") < 1);
  const std::string unet = output_of({UNET3D});
  CHECK(last_number(unet, "val_loss ") < 0.05);
  CHECK(last_number(output_of({LION}), "train_loss ") < 0.01);
  const TempDir folder;
  CHECK(last_number(output_of({DISTILL, folder / "teacher.safetensors"}), "val_accuracy ") > 0.95);

  // The summary has the layers' outputs, also where a layer reshapes its parameter first.
  const auto output_shape = [](const std::string& text, const std::string& layer) {
    const std::size_t begin = text.find('[', text.find(layer));
    return text.substr(begin, text.find(']', begin) + 1 - begin);
  };
  CHECK(output_shape(llama, "embed_tokens") == "[16, 32]");
  CHECK(output_shape(unet, "middle.norm") == "[16, 4, 4, 4]");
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
