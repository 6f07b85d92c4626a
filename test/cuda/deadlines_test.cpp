// Real jobs of stuck_gpu.cpp under mpirun, in which calls of CUDA or NCCL do not return.
#include <list>
#include <string>
#include <vector>

#include <fmt/core.h>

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
  Command train(const std::string& run, const std::string& steps) const {
    return Command{"--device", "cuda", "--model", folder / "model.toml", "--data", table} +
           Command{"--batch-size", "4", "--steps", steps, "--out", folder / run};
  }

  /// Starts a rank for each fault, and returns once a fault has struck, so that no two jobs compete
  /// for the cores while their short timeouts count.
  Process& start(const Command& faults, const Command& arguments, const Command& variables = {}) {
    const std::string mark = folder / fmt::format("mark-{}", jobs_.size());
    const Command rank = Command{"env", "LOCKSTEP_CACHE=" + mark + "-cache"} + variables +
                         Command{STUCK_GPU, mark} + faults + Command{"--"} + arguments;
    Process& job = jobs_.emplace_back(mpirun(static_cast<int>(faults.size()), rank));
    job.await(mark);
    return job;
  }

  TempDir folder;
  std::string table;

 private:
  std::list<Process> jobs_;
};

/// Checks that the job fails with one message, and returns that.
std::string message_of(Process& job, const std::string& program = "stuck_gpu") {
  const ProcessResult result = job.wait();
  CAPTURE(result.out, result.err);
  CHECK(result.exit_code == 1);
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

TEST_CASE_METHOD(StuckJobs, "a call that never returns ends the job, and a slow one does not") {
  const Command alone{"--timeout", "1s"};
  const Command together{"--timeout", "3s", "--collective", "mpi"};

  // This job also shows that every call of a whole training has a deadline.
  check_success(start({"mark cudaFree"}, train("done", "6") + Command{"--val-split", "0.25"}));
  CHECK_THAT(read_file(folder / "done/summary.json"), mentions("\"graph_replays\": 5"));
  const Command trained = Command{folder / "done", "--device", "cuda", "--data", table} + alone;

  Process& frozen = start({"hang cudaStreamWaitEvent 100", "freeze cudaStreamWaitEvent 100"},
                          train("frozen", "1000") + together);
  Process& all = start({"hang cudaMalloc", "hang cudaMalloc"}, train("all", "2") + together);
  Process& one = start({"none", "hang cudaFreeHost"}, train("one", "2") + together);
  Process& nccl =
      start({"mark cudaStreamCreateWithFlags", "none"},
            {"doctor", "--device", "cuda", "--timeout", "3s"}, {"NCCL_COMM_BLOCKING=1"});
  Process& busy = start({"mark cudaFree", "none"}, {"busy-rank"});
  Process& loading = start({"load cudaSetDevice"}, train("loading", "2") + alone);
  Process& dawdling = start({"dawdle cudaMalloc"}, train("dawdling", "2") + alone);
  Process& replay = start({"hang cudaGraphLaunch 2"}, train("replay", "6") + alone);
  Process& ending = start({"hang cudaGraphExecDestroy"}, train("ending", "3") + alone);
  // The trainer throws as it is made, since the file holds no weights.
  const Command bad_weights{"--init",
                            folder.write("bad.safetensors", std::string("\2\0\0\0\0\0\0\0{}", 10))};
  Process& unwinding =
      start({"hang cudaStreamDestroy"}, train("unwinding", "2") + bad_weights + alone);
  Process& eval = start({"hang cudaStreamSynchronize"}, Command{"eval"} + trained);
  Process& predict = start({"hang cudaMemcpyAsync"},
                           Command{"predict"} + trained + Command{"--to", folder / "answers.csv"});
  Process& threads = start({"hang cudaFree"}, {"threads"});
  Process& no_job = start({"hang cudaFree"}, {"no-job"});
  Process module(Command{"env", std::string("LD_PRELOAD=") + STUCK_DRIVER, TRAIN_APP, "doctor",
                         "--device", "cuda"} +
                 alone);

  CHECK_THAT(message_of(frozen), mentions(": no answer from rank 1 (") &&
                                     mentions("waited 3 s in cudaStreamWaitEvent") &&
                                     mentions("The last step is not saved"));
  CHECK_THAT(message_of(all), mentions(": rank 0 (") && mentions(" and rank 1 (") &&
                                  mentions("are blocked in cudaMalloc"));
  CHECK_THAT(message_of(one), blames(1, "cudaFreeHost"));
  CHECK_THAT(message_of(ending), blames(0, "cudaGraphExecDestroy"));
  CHECK_THAT(message_of(unwinding), blames(0, "cudaStreamDestroy"));
  CHECK_THAT(message_of(nccl), mentions("are blocked in ncclCommInitRankConfig"));
  CHECK_THAT(message_of(replay), blames(0, "cudaGraphLaunch") && mentions("in step 3"));
  CHECK_THAT(message_of(eval), blames(0, "cudaStreamSynchronize"));
  CHECK_THAT(message_of(predict), blames(0, "cudaMemcpyAsync"));
  CHECK_THAT(message_of(threads), blames(1, "cudaFree"));
  CHECK_THAT(message_of(no_job), mentions("waited 1 s in cudaFree"));
  CHECK_THAT(message_of(module, "train_app"), blames(0, "cudaDriverGetVersion"));
  for (Process* job : {&busy, &loading, &dawdling}) check_success(*job);
}

}  // namespace
}  // namespace lockstep::test
