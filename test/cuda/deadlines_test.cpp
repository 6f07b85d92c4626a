// Real jobs of stuck_gpu.cpp under mpirun, in which calls of CUDA or NCCL do not return.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include <fmt/core.h>
#include <sys/stat.h>

#include "support/catch.hpp"
#include "support/process.hpp"

namespace lockstep::test {
namespace {

Command operator+(Command first, const Command& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Jobs that run side by side, since each mostly waits for its timeout.
class StuckJobs {
 public:
  StuckJobs() {
    std::string rows = "a,b,label\n";
    for (int row = 0; row < 16; ++row) {
      rows += fmt::format("{}.5,{}.25,{}\n", row * 7 % 5, row * 3 % 4, row % 2);
    }
    table = folder.write("table.csv", rows);
    folder.write("model.toml", R"(layers = [{ type = "linear", units = "classes" }])");
  }

  /// The arguments of a training on the GPU, in a new folder of that name.
  Command train(const std::string& run, const std::string& steps,
                const std::string& model = "model.toml") const {
    return Command{"--device", "cuda", "--model", folder / model, "--data", table} +
           Command{"--batch-size", "4", "--steps", steps, "--out", folder / run};
  }

  /// Starts a rank for each fault. It returns once a fault has struck, so that no two jobs compete
  /// for the cores, or at once if there is none.
  Process& start(const Command& faults, const Command& arguments, const Command& variables = {}) {
    const std::string mark = folder / fmt::format("mark-{}", jobs_.size());
    const Command rank = Command{"env", "LOCKSTEP_CACHE=" + mark + "-cache"} + variables +
                         Command{STUCK_GPU, mark} + faults + Command{"--"} + arguments;
    Process& job = jobs_.emplace_back(mpirun(static_cast<int>(faults.size()), rank));
    if (std::ranges::count(faults, "none") < std::ssize(faults)) job.await(mark);
    return job;
  }

  /// The variable with which opening that library never ends, as on a file system that hangs.
  std::string with_fifo(const std::string& library) const {
    const std::filesystem::path libraries = folder / (library + ".d");
    std::filesystem::create_directory(libraries);
    REQUIRE(mkfifo((libraries / library).c_str(), 0600) == 0);
    const char* const others = std::getenv("LD_LIBRARY_PATH");
    return fmt::format("LD_LIBRARY_PATH={}:{}", libraries.string(),
                       others != nullptr ? others : "");
  }

  TempDir folder;
  std::string table;

 private:
  std::list<Process> jobs_;
};

/// Checks that the job fails with one message, and returns that.
std::string message_of(Process& job, int exit_code = 1, const std::string& program = "stuck_gpu") {
  const ProcessResult result = job.wait();
  CAPTURE(result.out, result.err);
  CHECK(result.exit_code == exit_code);
  CHECK(occurrences(result.err, program + ": ") == 1);
  return result.err;
}

void check_success(Process& job) {
  const ProcessResult result = job.wait();
  CAPTURE(result.out, result.err);
  CHECK(result.exit_code == 0);
}

auto blames(int rank, const std::string& call) {
  return Catch::Matches(fmt::format(
      R"([\s\S]*: rank {} \(\S+\)( in step \d+)? is blocked in {}, [\s\S]*)", rank, call));
}

// The jobs that must succeed have no short deadline, and run one at a time. call_timer_test.cpp has
// the calls that are only slow.
TEST_CASE_METHOD(StuckJobs, "each call of a job has a deadline, and none of a LocalPredictor") {
  check_success(start({"mark cudaFree"}, train("done", "6") + Command{"--val-split", "0.25"}));
  CHECK_THAT(read_file(folder / "done/summary.json"), mentions("\"graph_replays\": 5"));
  check_success(start({"mark cudaFree"}, {"predictor", folder / "done"}));
  check_success(start({"none", "none"}, {"direct"}));
  check_success(start({"none", "none"}, {"busy-rank"}));
}

TEST_CASE_METHOD(StuckJobs, "a call that never returns ends the job") {
  const Command on_cpu{"--device", "cpu", "--steps", "1", "--batch-size", "2", "--model"};
  check_success(start({"none"}, on_cpu + Command{folder / "model.toml", "--data", table, "--out",
                                                 folder / "done"}));
  const Command trained{folder / "done", "--device", "cuda", "--data", table};
  const std::string gpt =
      folder.write("gpt.toml", "family = \"gpt-nano\"\nlayers = 1\nwidth = 16\ncontext = 8\n");
  const std::string text = folder.write("text.txt", std::string(400, 'o'));
  check_success(start({"none"}, on_cpu + Command{gpt, "--data", text, "--out", folder / "gpt"}));
  const Command over_mpi{"--collective", "mpi"};

  // These four have short timeouts of their own, so they start first.
  Process& frozen = start({"hang cudaStreamWaitEvent 100", "freeze cudaStreamWaitEvent 100"},
                          train("frozen", "1000") + over_mpi + Command{"--timeout", "5s"});
  Process& nccl =
      start({"mark cudaStreamCreateWithFlags", "none"},
            {"doctor", "--device", "cuda", "--timeout", "5s"}, {"NCCL_COMM_BLOCKING=1"});
  Process module(Command{"env", std::string("LD_PRELOAD=") + STUCK_DRIVER, TRAIN_APP, "doctor",
                         "--device", "cuda", "--timeout", "5s"});
  Process& driver =
      start({"none"}, {"find-gpu"}, {with_fifo("libcuda.so.1"), "CUDA_VISIBLE_DEVICES=0"});

  Process& all = start({"hang cudaMalloc", "hang cudaMalloc"}, train("all", "2") + over_mpi);
  Process& one = start({"none", "hang cudaFreeHost"}, train("one", "2") + over_mpi);
  Process& library = start({"open cudaMalloc", "none"}, train("library", "2") + over_mpi,
                           {with_fifo("libfifo.so")});
  Process& replay = start({"hang cudaGraphLaunch 2"}, train("replay", "6"));
  Process& ending = start({"hang cudaGraphExecDestroy"}, train("ending", "3"));
  // The trainer throws as it is made, since its weights do not fit on the GPU.
  folder.write("huge.toml", R"(layers = [
      { type = "linear", units = 100000 }, { type = "linear", units = 100000 },
      { type = "linear", units = "classes" }])");
  Process& unwinding = start({"hang cudaStreamDestroy"}, train("unwinding", "2", "huge.toml"));
  Process& thrower = start({"none", "stay cudaStreamDestroy"}, {"throw"});
  Process& eval = start({"hang cudaStreamSynchronize"}, Command{"eval"} + trained);
  Process& predict = start({"hang cudaMemcpyAsync"},
                           Command{"predict"} + trained + Command{"--to", folder / "answers.csv"});
  Process& generate = start({"hang cudaMalloc"}, {"generate", folder / "gpt", "--device", "cuda"});
  Process& threads = start({"hang cudaFree"}, {"threads"});

  CHECK_THAT(message_of(frozen), mentions(": no answer from rank 1 (") &&
                                     mentions("waited 1 s in cudaStreamWaitEvent") &&
                                     mentions("The last step is not saved"));
  CHECK_THAT(message_of(nccl), mentions("are blocked in ncclCommInitRankConfig"));
  CHECK_THAT(message_of(module, 1, "train_app"), blames(0, "cudaDriverGetVersion"));
  CHECK_THAT(message_of(driver), blames(0, "the loading of NVIDIA's driver"));
  CHECK_THAT(message_of(all), mentions(": rank 0 (") && mentions(" and rank 1 (") &&
                                  mentions("are blocked in cudaMalloc"));
  CHECK_THAT(message_of(one), blames(1, "cudaFreeHost"));
  CHECK_THAT(message_of(library), blames(0, "cudaMalloc"));
  CHECK_THAT(message_of(replay), blames(0, "cudaGraphLaunch") && mentions("in step 3"));
  CHECK_THAT(message_of(ending), blames(0, "cudaGraphExecDestroy"));
  CHECK_THAT(message_of(unwinding, 2),
             Catch::StartsWith("stuck_gpu: the model's parameters alone take") &&
                 mentions("is blocked in cudaStreamDestroy"));
  CHECK_THAT(message_of(thrower, 2), Catch::StartsWith("stuck_gpu: rank 1 (") &&
                                         mentions("): the GPU has too little memory") &&
                                         mentions("is blocked in cudaStreamDestroy"));
  CHECK_THAT(message_of(eval), blames(0, "cudaStreamSynchronize"));
  CHECK_THAT(message_of(predict), blames(0, "cudaMemcpyAsync"));
  CHECK_THAT(message_of(generate), blames(0, "cudaMalloc"));
  CHECK_THAT(message_of(threads), blames(1, "cudaFree"));
}

}  // namespace
}  // namespace lockstep::test
