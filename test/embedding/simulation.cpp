// A program that owns MPI, and watches what Lockstep does in it: simulation SCENE LEVEL [FOLDER]
// Rank 0 prints "ok" in the end. A check that fails says so, and ends the job with code 3.
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <lockstep/collectives/mpi_adapter.hpp>
#include <lockstep/lockstep.hpp>

namespace {

using namespace lockstep;
using namespace std::chrono_literals;

const std::thread::id main_thread = std::this_thread::get_id();
std::atomic<int> calls_of_other_threads = 0;
std::atomic<int> handles_made = 0;
std::atomic<int> handles_freed = 0;
std::atomic<int> polls = 0;

int noted(std::atomic<int>& count, int code) {
  ++count;
  if (std::this_thread::get_id() != main_thread) ++calls_of_other_threads;
  return code;
}

}  // namespace

// MPI's profiling interface puts these in the way of the library's calls.
// NOLINTBEGIN(readability-identifier-naming)
int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  return noted(polls, PMPI_Test(request, done, status));
}
int MPI_Isend(const void* from, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  return noted(polls, PMPI_Isend(from, count, type, to, tag, ranks, request));
}
int MPI_Irecv(void* to, int count, MPI_Datatype type, int from, int tag, MPI_Comm ranks,
              MPI_Request* request) {
  return noted(polls, PMPI_Irecv(to, count, type, from, tag, ranks, request));
}
int MPI_Comm_dup(MPI_Comm ranks, MPI_Comm* made) {
  return noted(handles_made, PMPI_Comm_dup(ranks, made));
}
int MPI_Comm_split(MPI_Comm ranks, int color, int key, MPI_Comm* made) {
  return noted(handles_made, PMPI_Comm_split(ranks, color, key, made));
}
int MPI_Comm_split_type(MPI_Comm ranks, int type, int key, MPI_Info info, MPI_Comm* made) {
  return noted(handles_made, PMPI_Comm_split_type(ranks, type, key, info, made));
}
int MPI_Win_allocate_shared(MPI_Aint size, int unit, MPI_Info info, MPI_Comm ranks, void* base,
                            MPI_Win* made) {
  return noted(handles_made, PMPI_Win_allocate_shared(size, unit, info, ranks, base, made));
}
int MPI_Comm_free(MPI_Comm* ranks) {
  return noted(handles_freed, PMPI_Comm_free(ranks));
}
int MPI_Win_free(MPI_Win* window) {
  return noted(handles_freed, PMPI_Win_free(window));
}
// NOLINTEND(readability-identifier-naming)

namespace {

void require(bool holds, const std::string& what) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", what.c_str());
  std::_Exit(3);
}

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

/// The grouped convolution is oneDNN's, which takes its thread count from OpenMP.
Model network() {
  return Model([](Graph& g) {
    const Value image = g.input("image", {2, 6, 6});
    const Value features = nn::relu(nn::conv2d("conv", image, {.channels = 4, .groups = 2}));
    const Value logits = nn::linear("fc", nn::dropout("drop", nn::flatten(features), 0.1F), 3);
    g.output("logits", logits);
    g.minimize(nn::cross_entropy(logits, g.labels("label")));
  });
}

data::Dataset examples(std::uint64_t seed = 0) {
  const auto endless =
      data::synthetic({{"image", DType::f32, {2, 6, 6}}, {"label", DType::i32, {}, 3}}, seed);
  return data::take(endless, 64);
}

const FitOptions briefly{.steps = 3, .batch_size = 16};

StrategyOptions quiet(std::chrono::milliseconds timeout = 1min) {
  return {.device = DeviceKind::cpu, .communicator = {.timeout = timeout}, .log = nullptr};
}

/// What belongs to the program.
std::map<std::string, std::string> settings_of_process() {
  std::map<std::string, std::string> settings;
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    settings["signals"] += std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) settings["the environment"] += *entry;
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  settings["affinity"].assign(reinterpret_cast<const char*>(&cores), sizeof(cores));
  settings["OpenMP's threads"] = std::to_string(omp_get_max_threads());
  const volatile float denormal = 1e-40F;
  settings["floating point"] = std::to_string(std::fegetround()) + std::to_string(fegetexcept()) +
                               (denormal * 2 > 0 ? "" : " flushed");
  for (const MPI_Comm ranks : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_get_errhandler(ranks, &handler);
    settings["error handlers"] += std::to_string(MPI_Errhandler_c2f(handler));
    MPI_Errhandler_free(&handler);
  }
  return settings;
}

/// Trains with every kind of thread that Lockstep has.
void guest(int level, const std::filesystem::path& folder) {
  omp_set_num_threads(5);
  const auto before = settings_of_process();
  const auto require_same = [&](const StepEvent& /*event*/) {
    for (const auto& [name, value] : settings_of_process()) {
      require(before.at(name) == value, "Lockstep leaves alone " + name);
    }
  };
  for (const Collective collective : {Collective::shared, Collective::ring}) {
    Strategy strategy(adopt(MPI_COMM_WORLD),
                      {.device = DeviceKind::cpu,
                       .threads = 2,
                       .communicator = {.collective = collective, .progress = Progress::thread},
                       .log = nullptr});
    Trainer trainer(strategy, network(), optim::AdamW{});
    FitOptions options{.steps = 4,
                       .batch_size = 16,
                       .validation = examples(1),
                       .out = folder / std::to_string(static_cast<int>(collective)),
                       .checkpoints = {.steps = 1},
                       .stop_at_step = 2,
                       .callbacks = {{.call = require_same}}};
    const data::Dataset training = data::prefetch(examples(), 2, 2);
    require(trainer.fit(training, options).ending == Ending::step, "fit says that it stopped");
    require(trainer.fit(training, options).ending == Ending::finished, "fit goes on");
  }
  require_same({});
  require(polls > 0, "the calls of MPI are watched");
  require((calls_of_other_threads > 0) == (level == MPI_THREAD_MULTIPLE),
          "other threads call MPI only where they may");
}

/// Each thread of the program's own parallel region has a predictor, which asks for two more.
void predict_in_parallel(const TensorMap& variables) {
  const std::vector<float> images(5 * 72, 0.5F);
  const auto predict = [&](std::vector<float>& logits) {
    LocalPredictor(network(), variables, {}, {.threads = 2}).predict(images, logits);
  };
  std::vector results(4, std::vector<float>(5 * 3));
  predict(results[3]);
#pragma omp parallel for num_threads(3)
  for (int thread = 0; thread < 3; ++thread) predict(results[thread]);
  for (const std::vector<float>& logits : results) {
    const auto is_close = [](float a, float b) { return std::abs(a - b) < 1e-5F; };
    require(std::ranges::equal(logits, results[3], is_close), "a predictor works in OpenMP");
  }
}

/// Ranks 0 and 1 train one model, 2 and 3 another, and rank 4 never meets Lockstep.
void groups() {
  const int group = world_rank() / 2;
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, group, 0, &own);
  std::vector<std::uint64_t> hashes(5);
  if (group < 2) {
    Strategy strategy(adopt(own), quiet());
    MPI_Comm_free(&own);
    require(strategy.ranks() == 2, "a group has its own ranks");
    require(strategy.threads() <= std::max(omp_get_num_procs() / 5, 1), "the others keep cores");
    Trainer trainer(strategy, network(), optim::Sgd{});
    const FitResult result = trainer.fit(examples(group), {.steps = 3 + group, .batch_size = 16});
    hashes[world_rank()] = result.replica_hashes[strategy.rank()];
  }
  MPI_Allreduce(MPI_IN_PLACE, hashes.data(), 5, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  require(hashes[0] == hashes[1] && hashes[2] == hashes[3] && hashes[0] != hashes[2],
          "each group has its own weights");
}

/// Threads, open files and shared mappings, and the number that MPI gives its next communicator.
std::vector<std::int64_t> resources() {
  const auto entries = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  std::int64_t windows = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) windows += line.find("rw-s") != line.npos;
  MPI_Comm next = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &next);
  const int number = MPI_Comm_c2f(next);
  MPI_Comm_free(&next);
  return {entries("/proc/self/task"), entries("/proc/self/fd"), windows, number};
}

void churn() {
  const auto once = [](bool finalizes) {
    Strategy strategy(adopt(MPI_COMM_WORLD), quiet());
    Trainer(strategy, network(), optim::Sgd{}).fit(examples(), briefly);
    if (finalizes) strategy.communicator().finalize();
  };
  once(false);
  const std::vector<std::int64_t> before = resources();
  for (int round = 0; round < 24; ++round) once(round % 2 == 0);
  require(handles_made > 100 && handles_made == handles_freed, "all handles are freed");
  const std::vector<std::int64_t> after = resources();
  // A thread or a message of the last round may still be on its way out.
  for (std::size_t kind = 0; kind < after.size(); ++kind) {
    require(after[kind] <= before[kind] + 4, "no leak of kind " + std::to_string(kind));
  }
}

/// Everything is still alive at MPI_Finalize, on all ranks but the last.
void outlive() {
  std::optional<Strategy> strategy(std::in_place, adopt(MPI_COMM_WORLD), quiet());
  std::optional<Trainer> trainer(std::in_place, *strategy, network(), optim::Sgd{});
  trainer->fit(examples(), briefly);
  LocalPredictor predictor(network(), trainer->variables());
  if (strategy->rank() == strategy->ranks() - 1) {
    trainer.reset();
    strategy.reset();
  }
  MPI_Finalize();
  const int calls = polls;
  std::this_thread::sleep_for(250ms);
  require(polls == calls, "no thread goes on polling");
  std::vector<float> logits(3);
  predictor.predict(std::vector<float>(72, 1), logits);
  require(logits[0] != logits[1], "the predictor needs no MPI");
  if (!trainer) return;
  predict_in_parallel(trainer->variables());
  try {
    trainer->fit(examples(), briefly);
    require(false, "fit refuses");
  } catch (const Error& error) {
    require(std::string(error.what()).find("after finalize") != std::string::npos, error.what());
  }
}

/// One rank comes to each call later than the timeout allows.
void late() {
  Strategy strategy(adopt(MPI_COMM_WORLD), quiet(1s));
  Trainer trainer(strategy, network(), optim::Sgd{});
  for (const int slow : {0, 1}) {
    if (strategy.rank() == slow) std::this_thread::sleep_for(1300ms);
    slow == 0 ? static_cast<void>(trainer.fit(examples(), briefly))
              : static_cast<void>(trainer.step({}));
  }
}

/// Rank 1 meets an exception, in `fit` or before it. The program then aborts, or carries on.
void throws(const std::string& scene) {
  const auto trouble = [](const StepEvent& /*event*/) {
    if (world_rank() == 1) throw std::runtime_error("the mesh has folded");
  };
  try {
    Strategy strategy(adopt(MPI_COMM_WORLD), quiet(scene == "aborts" ? 1min : 1s));
    Trainer trainer(strategy, network(), optim::Sgd{});
    if (scene == "unwinds") trouble({});
    try {
      trainer.fit(examples(), {.steps = 3, .callbacks = {{.call = trouble}}});
    } catch (const std::exception& error) {
      if (scene == "aborts") strategy.communicator().abort(ExitCode::failed, error.what());
    }
    MPI_Barrier(MPI_COMM_WORLD);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "caught: %s\n", error.what());
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string& scene = words.at(1);
  const std::map<std::string, int> levels{{"single", MPI_THREAD_SINGLE},
                                          {"funneled", MPI_THREAD_FUNNELED},
                                          {"serialized", MPI_THREAD_SERIALIZED},
                                          {"multiple", MPI_THREAD_MULTIPLE}};
  int level = 0;
  MPI_Init_thread(&argc, &argv, levels.at(words.at(2)), &level);
  require(level == levels.at(words[2]), "MPI has the level");
  const int rank = world_rank();
  if (scene == "guest") guest(level, words.at(3));
  if (scene == "groups") groups();
  if (scene == "churn") churn();
  if (scene == "late") late();
  if (scene == "aborts" || scene == "unwinds" || scene == "ignores") throws(scene);
  scene == "outlive" ? outlive() : static_cast<void>(MPI_Finalize());
  if (rank == 0) std::puts("ok");
}
