// The batch scripts, with stand-ins for SLURM's programs and for train_app.
#include "cluster/rigs.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// Each stand-in adds its command line to the file `calls`.
class Site : public TempDir {
 public:
  Site() {
    fs::create_directory(*this / "bin");
    install("srun", R"sh([ "$1" != --mpi=list ] || exec echo "none pmi2 ${PMIX-pmix}"
                         shift 3; exec "$@")sh");
    install("mpirun", R"sh(shift 2; exec "$@")sh");
    install("squeue", "echo 7");
    install("scontrol", "");
    install("sleep", "");
    install("app", "");
  }

  void install(const std::string& name, const std::string& body) const {
    write("bin/" + name, "#!/bin/sh\necho \"" + name + " $*\" >> calls\n" + body + "\n");
    fs::permissions(*this / "bin" / name, fs::perms::owner_all);
  }

  /// Has the program save in `out`, and stop.
  void stop_in(const std::string& out, const std::string& why = R"("reason": "time")") const {
    fs::create_directories(*this / out);
    install("app", "echo '" + why + "' > '" + out + "/stopped.json'; exit 75");
  }

  /// Returns the calls.
  std::string submit(const std::string& line, int exit_code,
                     const std::string& environment = "") const {
    fs::remove(*this / "calls");
    const Command start{"env", "PATH=" + (*this / "bin").string() + ":/usr/bin:/bin",
                        std::string("LOCKSTEP=") + SOURCE_ROOT, "TRAIN_APP=app", "SLURM_JOB_ID=7"};
    Command command = words(line);
    command[0] = script("slurm/" + command[0]);
    const ProcessResult result = TrackedJob(path(), start + words(environment) + command).finish();
    INFO(result.err);
    CHECK(result.exit_code == exit_code);
    return read_file(*this / "calls");
  }
};

TEST_CASE("a batch script takes the folder and the device from a config file") {
  const Site site;
  const std::string batch = GENERATE("cpu.sbatch", "gpu.sbatch");
  const auto [entry, out] = GENERATE(table<std::string, std::string>(
      {{"out = \"runs/a b\"\n", "jobs/runs/a b"},
       {"  'out'='x\\y#z' # A comment\r\n", "jobs/x\\y#z"},
       {"\xEF\xBB\xBFout = \"\\u00e9\\\"\"\n", "jobs/\xC3\xA9\""}}));
  site.stop_in(out);
  site.write("jobs/c.toml", entry + "timeout = \"1h\"\ndevice = \"auto\"");
  CHECK_THAT(site.submit(batch + " --config jobs/c.toml", 75),
             mentions("\napp --config jobs/c.toml\n") && mentions("scontrol requeue 7"));
}

TEST_CASE("a batch script adds only what neither the command line nor the config file gives") {
  const Site site;
  site.write("c.toml", "# out = \"old\"\ndropout = 0.1\n");
  CHECK_THAT(site.submit("gpu.sbatch --config=c.toml", 0),
             mentions("\napp --config=c.toml --device cuda --out runs/job-7\n"));
  site.write("c.toml", "out = \"filed\"\n");
  site.stop_in("typed");
  CHECK_THAT(site.submit("cpu.sbatch train --config c.toml --out typed", 75),
             mentions("\napp train --config c.toml --out typed --device cpu\n") &&
                 mentions("scontrol requeue 7"));
}

TEST_CASE("a batch script runs the other commands too") {
  const Site site;
  CHECK_THAT(site.submit("gpu.sbatch eval runs/a", 0),
             mentions("\napp eval runs/a --device cuda\n"));
  CHECK_THAT(site.submit("cpu.sbatch stop runs/a", 0), mentions("\napp stop runs/a\n"));
  site.install("app", "exit 2");
  CHECK_THAT(site.submit("cpu.sbatch predict runs/a", 2), !mentions("scontrol"));
}

TEST_CASE("a controller that fails to answer does not end the chain of requeues") {
  const Site site;
  site.stop_in("a");
  site.install("squeue", "mkdir asked 2>/dev/null && exit 1; echo 7");
  site.install("scontrol", "! mkdir told 2>/dev/null");
  CHECK(occurrences(site.submit("cpu.sbatch --out a", 75), "scontrol requeue 7") == 2);

  site.install("squeue", "exit 1");
  CHECK(occurrences(site.submit("cpu.sbatch --out a", 75), "scontrol requeue 7") == 1);
  // It may have been cancelled.
  site.stop_in("b", R"("reason": "signal", "detail": "received SIGTERM")");
  CHECK_THAT(site.submit("cpu.sbatch --out b", 75), !mentions("scontrol"));
  site.stop_in("c");
  site.install("squeue", "");
  CHECK_THAT(site.submit("cpu.sbatch --out c", 75), !mentions("scontrol"));
}

TEST_CASE("a batch script launches with mpirun where srun has no PMIx") {
  const Site site;
  CHECK_THAT(site.submit("cpu.sbatch", 0), mentions("srun --mpi=pmix ") && !mentions("mpirun"));
  CHECK_THAT(site.submit("cpu.sbatch", 0, "PMIX="), mentions("mpirun --bind-to none app "));
  CHECK_THAT(site.submit("cpu.sbatch", 0, "LOCKSTEP_LAUNCHER=mpirun"), !mentions("srun"));
}

TEST_CASE("restart takes a run's folder from a config file, and needs none for other commands") {
  const Site site;
  site.install("train_app", "");
  const auto exit_code = [&](const std::string& options) {
    const Command command = Command{script("restart"), "bin/train_app"} + words(options);
    return TrackedJob(site.path(), command).finish().exit_code;
  };
  site.write("with.toml", "out = \"a\"\n");
  site.write("without.toml", "dropout = 0.1\n");
  CHECK(exit_code("--config with.toml") == 0);
  CHECK(exit_code("--config without.toml") == 2);
  CHECK(exit_code("eval runs/a") == 0);
}

}  // namespace
}  // namespace lockstep::test
