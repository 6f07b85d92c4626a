// Launches on several hosts and under SLURM, and the tools that check a launch.
#include <csignal>

#include <sched.h>

#include <lockstep/io/safetensors.hpp>

#include "app/workspace.hpp"
#include "cluster/rigs.hpp"
#include "runtime/cores.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

const Command netns_cluster{script("netns-cluster")};

/// Runs a command in a folder, and returns what it printed.
std::string succeed(const TempDir& folder, const Command& command) {
  const ProcessResult result = TrackedJob(folder.path(), command).finish();
  INFO(result.out << result.err);
  REQUIRE(result.exit_code == 0);
  return result.out;
}

TEST_CASE("netns-cluster lays ranks over hosts, and passes arguments, signals and the exit code") {
  need_hosts();
  const TempDir folder;
  const std::string rank = R"sh(trap 'exit 75' USR1
      echo "$(hostname) $0 $1" > rank-$OMPI_COMM_WORLD_RANK
      while :; do sleep 0.1; done)sh";
  TrackedJob job(folder.path(),
                 netns_cluster + Command{"--ranks", "2,1", "sh", "-c", rank, ":", "$(a)  'b"});
  TrackedJob other(folder.path(),
                   netns_cluster + Command{"sh", "-c", "echo 1 > other; exec sleep 600"});
  for (const auto& [file, host] :
       {std::pair("rank-0", "host0"), {"rank-1", "host0"}, {"rank-2", "host1"}}) {
    job.await(folder / file);
    CHECK(read_file(folder / file) == std::string(host) + " : $(a)  'b\n");
  }
  other.await(folder / "other");
  job.signal(SIGUSR1);
  other.signal(SIGTERM);
  CHECK(job.finish().exit_code == 75);
  CHECK(other.finish().exit_code != 0);
}

TEST_CASE("the scripts refuse a bad command line") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>(
      {{"netns-cluster --ranks 2,,1 true", "--ranks: expected"},
       {"netns-cluster --rate 1gb true", "--rate: expected"},
       {"netns-cluster --cut 2 --when now true", "a host from 0 to 1"},
       {"netns-cluster --cut 1 true", "go together"},
       {"netns-cluster no-such-program", "no program"},
       {"restart --times many true", "--times: expected"},
       {"restart --min-hosts 0 true", "--min-hosts: expected"},
       {"restart-campaign cuts --cuts 0", "--cuts"},
       {"slurm-sandbox --nodes many", "--nodes: expected"},
       {"fault-campaign --kills 0", "--kills"}}));
  Command command = words(line);
  command[0] = script(command[0]);
  const ProcessResult result = run_process(command);
  CHECK(result.exit_code == 2);
  CHECK_THAT(result.err, mentions(cause));
}

TEST_CASE("four ranks on two hosts train to the weights of one rank, up to rounding") {
  need_hosts();
  const Workspace space;
  // Batches of 22, 22 and 3 leave the ranks unequal shares, and one none.
  const auto train = [&](const Command& launcher, const std::string& options, const char* out) {
    succeed(space, launcher + Command{TRAIN_APP, "--out", out} +
                       words("--model cnn --data x.npy --labels y.npy --optimizer sgd --epochs 1 "
                             "--batch-size 22 --threads 1 " +
                             options));
    return io::read_safetensors(space / out / "model.safetensors");
  };
  const TensorMap start = train({}, "--lr 1e-20", "start");
  const TensorMap alone = train({}, "--lr 0.05", "alone");
  const double changed = distance(alone, start);
  REQUIRE(changed > 0.01);
  const auto on = [&](const char* ranks) { return netns_cluster + Command{"--ranks", ranks}; };
  CHECK(distance(train(on("2,2"), "--lr 0.05 --update replicated", "even"), alone) <
        2e-3 * changed);
  CHECK(distance(train(on("3,1"), "--lr 0.05 --update sharded", "uneven"), alone) < 2e-3 * changed);
}

TEST_CASE("doctor shows every rank, and no more bandwidth than the link has") {
  need_slow_links();
  const Command on_one_core{"taskset", "--cpu-list", std::to_string(sched_getcpu())};
  const std::string out =
      succeed(TempDir(), on_one_core + netns_cluster + words("--ranks 2,1 --rate 20mbit") +
                             Command{TRAIN_APP, "doctor"});
  INFO(out);
  CHECK_THAT(out, mentions("3 ranks on 2 hosts") && mentions("   1  host0  ") &&
                      mentions("   2  host1  ") && mentions(", fabric TCP\n"));
  CHECK_THAT(out,
             mentions("warning: host0 runs 2 compute threads on 1 core") && mentions("latency"));
  const std::size_t rate = out.find("GB/s (");
  REQUIRE(rate != std::string::npos);
  // The link's first 72 KiB are free, and three ranks count 4/3 of what crosses it.
  CHECK(std::stod(out.substr(rate + 6)) < 2 * 0.02);
}

TEST_CASE("a job that uses TCP beside an InfiniBand adapter says how to mend that") {
  need_hosts();
  // Only host1 has the adapter, in a /sys/class of its own.
  const std::string with_adapter = R"sh(
      if [ "$(hostname)" = host1 ]; then
        port=/sys/class/infiniband/mlx5_0/ports/1
        mount -t tmpfs tmpfs /sys/class && mkdir -p $port || exit
        echo '4: ACTIVE' > $port/state && echo InfiniBand > $port/link_layer
      fi
      exec "$0" doctor)sh";
  const std::string out =
      succeed(TempDir(),
              netns_cluster + Command{"unshare", "--mount", "sh", "-c", with_adapter, TRAIN_APP});
  CHECK_THAT(out, mentions(", fabric TCP\n") && mentions("OMPI_MCA_pml=ucx"));
  CHECK(occurrences(out, "warning: on host1, MPI uses TCP, though the InfiniBand adapter") == 1);
}

TEST_CASE("binding that leaves half a host idle is met with the flag that mends it") {
  const auto warning = [](const std::vector<Placement>& ranks) {
    return binding_warning(ranks).value_or("none");
  };
  CHECK_THAT(warning({{"a", {0}, 32, 2}, {"a", {1}, 32, 2}}),
             mentions("on a are bound to 2 of its 32 cores") && mentions("slot:PE=16") &&
                 mentions("--cpus-per-task=32"));
  CHECK_THAT(warning({{"a", {0, 1, 2}, 4}, {"b", {0}, 16}}), mentions("on b ") && mentions("PE=4"));
  CHECK_THAT(warning({{"a", {0}, 2}, {"a", {0}, 2}}),
             mentions("--bind-to none") && !mentions("PE="));
  CHECK(warning({{"a", {0}, 2}, {"a", {1}, 2}}) == "none");
  CHECK(warning({{"a", {0}, 1}}) == "none");
  // A job that has a small share of a host, and is not confined to it.
  CHECK(warning({{"a", {0, 1, 2, 3, 4, 5}, 2}}) == "none");
}

TEST_CASE("bench_allreduce checks each algorithm at each size") {
  const Command quick{BENCH_ALLREDUCE, "--rounds", "1", "--turn-ms", "1", "--json"};
  const std::string out =
      succeed(TempDir(),
              mpirun(3, quick + words("--bytes 4,20K --algorithms auto,ring,mpi --compress bf16")));
  CHECK(occurrences(out, R"("wrong": 0})") == 6);
  CHECK_THAT(out, mentions(R"({"bytes": 20480, "algorithm": "ring", "time_us": )"));

  const ProcessResult odd = run_process(quick + words("--bytes 6"));
  CHECK(odd.exit_code == 2);
  CHECK_THAT(odd.err, mentions("no whole number of f32"));
}

TEST_CASE("under SLURM, a signalled job requeues to the same bytes, and no other job requeues") {
  need_slurm();
  const Workspace space;
  const std::string out =
      succeed(space, {"env", std::string("LOCKSTEP=") + SOURCE_ROOT,
                      std::string("TRAIN_APP=") + TRAIN_APP, script("slurm-sandbox"),
                      std::string(SOURCE_ROOT) + "/test/cluster/slurm_session.sh"});
  INFO(out);
  CHECK_THAT(out, mentions("unbroken: COMPLETED 0 restarts, exit 0"));
  CHECK_THAT(out, mentions("signalled: COMPLETED 1 restarts, exit 0"));
  CHECK(read_file(space / "a $(run)/model.safetensors") ==
        read_file(space / "runs/job-1/model.safetensors"));
  CHECK_THAT(out, mentions("at-step: FAILED 0 restarts, exit 75"));
  CHECK_THAT(out, mentions("asked: FAILED 0 restarts, exit 75"));
  CHECK_THAT(out, mentions("refused: FAILED 0 restarts, exit 2"));
  CHECK_THAT(out, mentions("cancelled: CANCELLED 0 restarts"));
  CHECK_THAT(read_file(space / "cancelled/stopped.json"), mentions("signal"));
  CHECK_THAT(out, mentions("apart: FAILED 0 restarts, exit 2") && mentions("Use srun --mpi=pmix"));
}

}  // namespace
}  // namespace lockstep::test
