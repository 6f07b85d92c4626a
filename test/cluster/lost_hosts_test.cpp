// Jobs that lose a rank or a host and go on, and the choices that scripts/restart makes on the way.
#include <csignal>
#include <thread>

#include "app/workspace.hpp"
#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

Command small_training(const std::string& options) {
  return Command{TRAIN_APP} +
         words("--model mlp --data x.npy --labels y.npy --batch-size 8 --threads 1 " + options);
}

int pid_of_rank(const TrackedJob& job, int rank) {
  return job.processes_with("OMPI_COMM_WORLD_RANK=" + std::to_string(rank)).at(0);
}

TEST_CASE("heartbeats find a frozen rank 0 long before the timeout, and rank 1 saves the step") {
  const Workspace space;
  const std::string options = "--steps 1000000 --checkpoint-every 0 --log-every 1 --out ";
  TrackedJob job(space.path(),
                 mpirun(3, small_training("--heartbeat-timeout 2s " + options + "a")));
  job.await(space / "a/metrics.jsonl");
  // Rank 1 may be a step behind the log.
  while (occurrences(read_file(space / "a/metrics.jsonl"), "\n") < 2) std::this_thread::yield();
  REQUIRE(kill(pid_of_rank(job, 0), SIGSTOP) == 0);
  const ProcessResult result = job.finish();
  CHECK(result.exit_code == 1);
  CHECK(occurrences(result.err, "train_app: ") == 1);
  CHECK_THAT(result.err, mentions("no answer from rank 0 (") &&
                             mentions("waited 2 s for a heartbeat") && mentions(" is saved in a."));
  CHECK_FALSE(fs::is_empty(space / "a/checkpoints"));
}

TEST_CASE("heartbeats take neither a busy job nor a suspended one for dead") {
  const Workspace space;
  TrackedJob busy(space.path(), mpirun(2, {FAULTY_RANKS, "ponder", "1"}));
  TrackedJob job(space.path(),
                 mpirun(2, small_training("--steps 1000000 --heartbeat-timeout 2s --out a")));
  job.await(space / "a/metrics.jsonl");
  job.signal(SIGTSTP);
  std::this_thread::sleep_for(4s);
  job.signal(SIGCONT);
  std::this_thread::sleep_for(1s);
  job.signal(SIGUSR1);
  CHECK(job.finish().exit_code == 75);
  CHECK(busy.finish().exit_code == 0);
}

TEST_CASE("a rank that has failed already still hurries when mpirun warns it") {
  if (run_process({"mpirun", "--version"}).out.find(" 4.") == std::string::npos) {
    skip("Only Open MPI 4 leaves the survivors a second.");
  }
  const TempDir folder;
  TrackedJob job(folder.path(), mpirun(2, {FAULTY_RANKS, "hang-up", GENERATE("0", "1")}));
  // The message comes after the rescue, and mpirun's SIGTERM would end this program.
  CHECK_THAT(job.finish().err, mentions("the peer has hung up."));
}

TEST_CASE("a job goes on without a host that is cut off, under mpirun and under SLURM") {
  const bool slurm = GENERATE(false, true);
  need_slow_links();
  if (slurm) need_slurm();
  const Command campaign =
      Command{script("restart-campaign"), "--train-app", TRAIN_APP} +
      words(slurm ? "--slurm" : "") +
      words(
          "cuts --cuts 1 --steps 40 --within 0 -- --model mlp --batch-size 48 --exact "
          "--heartbeat-timeout 2s");
  // Nothing reaches mpirun's daemon on the host that is cut off, so the rig may have to end it.
  const ProcessResult result = run_process(campaign, 5min);
  INFO(result.out << result.err);
  CHECK(result.exit_code == 0);
  CHECK_THAT(result.out, mentions("the unbroken run's bytes") && mentions("to 1 failures") &&
                             mentions("The most steps lost: 0"));
}

/// A stand-in for mpirun. A host answers unless there is a file down-HOST, and a probe then runs
/// the shell's commands in the file probed-HOST. Launch N adds its arguments to the file
/// `launches`, and runs those in the file launch-N.
class Cluster : public TempDir {
 public:
  explicit Cluster(const std::vector<std::string>& launches) {
    write("mpirun", R"sh(#!/bin/bash
      if [[ $* =~ --host\ ([a-z]+)\ -np\ 1\ hostname$ ]]; then
        host=${BASH_REMATCH[1]}
        [[ -e down-$host ]] || echo "$host.example"
        [[ ! -e probed-$host ]] || source "./probed-$host"
        exit
      fi
      [[ ! $* =~ --hostfile\ ([^ ]+) ]] || cp "${BASH_REMATCH[1]}" last-hosts
      echo "$*" >>launches
      number=$(wc -l <launches)
      mkdir -p run/checkpoints
      save() { mkdir "run/checkpoints/step-$((100 + number))"; }
      fail_on() { echo "app: rank 1 ($1.example) in step 7: out of order" >&2 && exit 1; }
      train() {
        trap 'echo "{\"reason\": \"${reason-signal}\"}" >run/stopped.json; exit 75' USR1
        for ((beat = 0; ; ++beat)); do
          printf 'a\njob\ntoken %s\n%s\n' "$OMPI_LOCKSTEP_LAUNCH" "$beat" >run/.lock
          sleep 0.1
        done
      }
      source "./launch-$number")sh");
    fs::permissions(*this / "mpirun", fs::perms::owner_all);
    for (int number = 1; const std::string& commands : launches) {
      write("launch-" + std::to_string(number++), commands);
    }
  }

  /// Returns the arguments of the launches.
  std::string restart(const std::string& line, int exit_code) const {
    const Command command = Command{script("restart"), "--delay", "0"} + words(line + " --out run");
    const ProcessResult result = TrackedJob(path(), command).finish();
    INFO(result.err);
    CHECK(result.exit_code == exit_code);
    return fs::exists(*this / "launches") ? read_file(*this / "launches") : "";
  }
};

TEST_CASE("restart keeps each host's share of the ranks, and takes a host back") {
  const Cluster cluster({"touch down-b; exit 1", "rm down-b; train", "exit 0"});
  CHECK(cluster.restart("./mpirun --mca a b -n 4 -H a:4,b,b,c:2 --bind-to none app -n 9", 0) ==
        "--mca a b -n 4 -H a:4,b,b,c:2 --bind-to none app -n 9 --out run\n"
        "-np 3 --host a:4,c:2 --mca a b --bind-to none app -n 9 --out run\n"
        "--mca a b -n 4 -H a:4,b,b,c:2 --bind-to none app -n 9 --out run\n");
}

TEST_CASE("restart follows the host file, but not past a stop that a user has asked for") {
  const Cluster cluster(
      {"echo 'b slots=2' >>hosts; train", "sed -i /^a/d hosts; reason=request; train"});
  cluster.write("hosts", "# One for now\na slots=2 # The first\n");
  CHECK_THAT(cluster.restart("./mpirun -np 2 --hostfile hosts app", 75),
             mentions("-np 2 --hostfile hosts app --out run\n-np 4 --hostfile "));
  CHECK(read_file(cluster / "last-hosts") == "a slots=2 # The first\nb slots=2\n");
}

TEST_CASE("restart does not go below its minimum of hosts") {
  const Cluster cluster({"touch down-a down-c; exit 1"});
  CHECK(cluster.restart("--min-hosts 2 --wait 1 ./mpirun --host a,b,c app", 69) ==
        "--host a,b,c app --out run\n");
  cluster.restart("--min-hosts 4 ./mpirun --host a,b,c app", 2);
}

TEST_CASE("restart leaves out a host that keeps failing") {
  const std::string failure =
      GENERATE("fail_on b", "echo 'rank 1 with PID 0 on node b exited on signal 9' >&2; exit 137",
               "echo '  Process name: [[7,1],1]' >&2; exit 1");
  const Cluster cluster({failure, failure, failure, "exit 0"});
  const std::string launches = cluster.restart("./mpirun --host a,b,c app", 0);
  CHECK(occurrences(launches, "--host a,b,c ") == 3);
  CHECK_THAT(launches, mentions("\n--host a:1,c:1 app"));
}

TEST_CASE("restart goes on for as long as the run does, and gives up on the job's own fault") {
  std::vector<std::string> launches(6, "save; exit 1");
  launches.resize(30, "exit 1");
  CHECK(occurrences(Cluster(launches).restart("./mpirun --host a,b app", 1), "\n") == 6 + 4);
  // A fault that strikes the second host, whichever that is, does not use up the hosts.
  launches.assign(30, R"sh([[ $* =~ ,([a-z]) ]]; fail_on "${BASH_REMATCH[1]}")sh");
  CHECK(occurrences(Cluster(launches).restart("./mpirun --host a,b,c,d,e,f app", 1), "\n") == 7);
}

TEST_CASE("restart runs the command as it is if no host answers at the start") {
  const std::string hosts = GENERATE("--host a,b", "--hostfile hosts");
  // A job whose hosts are managed would be given up after 4 s without a lock.
  const Cluster cluster({"sleep 5; exit 1", "exit 0"});
  cluster.write("hosts", "a slots=2\n");
  cluster.write("down-a", "");
  cluster.write("down-b", "");
  const std::string launch = hosts + " app --out run\n";
  CHECK(cluster.restart("--wait 1 ./mpirun " + hosts + " app", 0) == launch + launch);
}

TEST_CASE("restart goes on without a host that is back, but not ready for the job") {
  const int code = GENERATE(1, 2, 126, 127);
  const std::string fail = "exit " + std::to_string(code);
  const Cluster cluster({"save; touch down-b; exit 1", "rm down-b; train", fail, "exit 2"});
  // A refusal on the host that has trained is the job's own.
  CHECK(cluster.restart("./mpirun --host a,b app", 2) ==
        "--host a,b app --out run\n--host a:1 app --out run\n"
        "--host a,b app --out run\n--host a:1 app --out run\n");
  CHECK(occurrences(Cluster({"exit 2"}).restart("./mpirun --host a,b app", 2), "\n") == 1);
}

TEST_CASE("restart gives up on a job that brings its own hosts down") {
  const Cluster cluster(std::vector<std::string>(30, "touch down-a down-b; exit 1"));
  // They recover once the job is gone.
  cluster.write("probed-a", "rm -f down-a");
  cluster.write("probed-b", "rm -f down-b");
  CHECK(occurrences(cluster.restart("--strikes 1 ./mpirun --host a,b app", 1), "\n") == 1 + 4);
}

TEST_CASE("restart stops asking a host that answers only every other time") {
  const Cluster cluster({"train", "train", "(sleep 3; kill $$) & trap 'exit 0' TERM; train"});
  cluster.write("down-b", "");
  cluster.write("probed-b", "rm down-b || touch down-b");
  const std::string launch = "--host a:1 app --out run\n";
  CHECK(cluster.restart("--strikes 2 ./mpirun --host a,b app", 0) == launch + launch + launch);
}

}  // namespace
}  // namespace lockstep::test
