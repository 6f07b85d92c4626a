// How many threads a rank takes of what it is granted, and how they wait on busy cores.
#include "runtime/cores.hpp"

#include <chrono>
#include <thread>

#include <omp.h>

#include "cluster/rigs.hpp"
#include "cpu/spin_throttle.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a rank that is not bound takes only the CPUs that SLURM has given it") {
  const auto threads = [](int ranks, int launched, int of_task, int of_host) {
    const Placement rank{"a", {0, 1, 2, 3, 4, 5, 6, 7}, 8, 1, launched, of_task, of_host};
    return choose_threads(std::vector(ranks, rank), 0);
  };
  CHECK(threads(1, 0, 1, 0) == 1);
  CHECK(threads(2, 0, 1, 8) == 1);
  CHECK(threads(2, 0, 0, 2) == 1);
  // mpirun may give a rank the CPUs of several tasks.
  CHECK(threads(2, 2, 1, 8) == threads(2, 2, 0, 0));
  CHECK_THAT(run_process({"env", "SLURM_CPUS_PER_TASK=1", TRAIN_APP, "doctor"}).out,
             mentions("1 thread a rank"));
}

TEST_CASE("the CPU quota is the least of a process's control group and its ancestors") {
  const TempDir root;
  const auto quota = [&](const std::string& membership) {
    return cpu_quota(root.write("membership", membership), root.path());
  };
  fs::create_directories(root / "jobs/7/step");
  root.write("jobs/cpu.max", "250000 100000\n");
  root.write("jobs/7/cpu.max", "max 100000\n");
  root.write("jobs/7/step/cpu.max", "400000 100000\n");
  CHECK(quota("0::/jobs/7/step\n") == 2.5);
  CHECK(quota("0::/\n") > 1e6);

  fs::create_directories(root / "cpu,cpuacct/box");
  root.write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  root.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("cpu,cpuacct/box/cpu.cfs_quota_us", "150000\n");
  root.write("cpu,cpuacct/box/cpu.cfs_period_us", "100000\n");
  CHECK(quota("5:cpuset:/\n4:cpu,cpuacct:/box\n0::/\n") == 1.5);
  CHECK(quota("4:cpu,cpuacct:/\n") > 1e6);
}

TEST_CASE("on busy cores, OpenMP gets more threads than processors, and so stops spinning") {
  const auto threads_of_process = [] {
    return std::distance(fs::directory_iterator("/proc/self/task"), {});
  };
  const cpu::Threads threads(std::max(omp_get_num_procs(), 2));
  const auto work = [&] { threads.split(threads.count(), 1, [](Range, int) {}); };
  work();
  std::vector<std::jthread> rivals;
  for (int rival = 0; rival < 2 * threads.count(); ++rival) {
    rivals.emplace_back([](const std::stop_token& end) {
      while (!end.stop_requested()) {
      }
    });
  }
  // One processor is outnumbered already. Otherwise it takes a sleeper and its team's leader.
  const auto expected = threads_of_process() + (omp_get_num_procs() > 1 ? 2 : 0);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (threads_of_process() < expected && std::chrono::steady_clock::now() < deadline) {
    work();
    cpu::throttle_spinning(threads);
  }
  CHECK(threads_of_process() == expected);
}

}  // namespace
}  // namespace lockstep::test
