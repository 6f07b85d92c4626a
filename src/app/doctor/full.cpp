#include "app/doctor/full.hpp"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/train/stopping.hpp>

#include "app/commands.hpp"
#include "app/doctor/cases.hpp"
#include "app/doctor/child.hpp"
#include "app/doctor/report.hpp"
#include "app/scratch_folder.hpp"
#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"

namespace lockstep::app::checks {
namespace {

using Words = std::vector<std::string>;

/// A job's own timeout is this part of its case's limit. It passes first, since its message says
/// what was being waited for.
constexpr double timeout_share = 0.75;

/// Returns this process's environment, with these variables set, and without what srun has added:
/// the cases are jobs of their own on this host.
Words environment_with(const Words& set) {
  const auto name_in = [](std::string_view entry) { return entry.substr(0, entry.find('=')); };
  Words entries = set;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string_view name = name_in(*next);
    const bool is_of_srun = name.starts_with("SLURM_") || name.starts_with("PMI_") ||
                            (name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_"));
    if (!is_of_srun && std::ranges::count(set, name, name_in) == 0) entries.emplace_back(*next);
  }
  return entries;
}

Words with_launcher(Start start, const Words& rank) {
  if (start == Start::alone) return rank;
  Words words{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"};
  for (int number = 0; number < 2; ++number) {
    if (number > 0) words.emplace_back(":");
    words.insert(words.end(), {"-np", "1", "env", "NCCL_DEBUG=WARN"});
    if (start == Start::two_hosts) {
      words.insert(words.end(),
                   {"NCCL_NET=Socket", "NCCL_SOCKET_IFNAME=lo", "NCCL_P2P_DISABLE=1",
                    "NCCL_SHM_DISABLE=1", fmt::format("NCCL_HOSTID=lockstep-{}", number)});
    }
    words.insert(words.end(), rank.begin(), rank.end());
  }
  return words;
}

std::string describe_exit(int code) {
  if (code <= 128) return fmt::format("exit code {}", code);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread runs
  return fmt::format("ended by signal {} ({})", code - 128, strsignal(code - 128));
}

/// Runs cases, and says what became of each.
class CaseRunner {
 public:
  CaseRunner(const CommandLine& line, const Settings& settings)
      : settings_(settings), has_timeout_(line.options.has("timeout")) {}

  bool is_interrupted() const { return held_.caught() != 0 && held_.caught() != SIGUSR1; }

  CaseResult run(const Case& one) {
    // Time on a GPU is short, and a route that hangs once would use up each of its cases' limits.
    if (const auto hung = hung_routes_.find(one.route); hung != hung_routes_.end()) {
      return {.name = one.name,
              .verdict = Verdict::skipped,
              .detail = fmt::format("{} has timed out on the same route", hung->second)};
    }
    CaseResult result{.name = one.name};
    const std::chrono::milliseconds limit = has_timeout_ ? settings_.timeout : one.limit;
    const ScratchFolder scratch("doctor");
    // No earlier pass may stand in for the check against the CPU. A lone rank without a daemon
    // needs no network.
    Child child{command_for(one, limit),
                environment_with({"LOCKSTEP_CACHE=" + scratch.path().string(),
                                  "TMPDIR=" + scratch.path().string(),
                                  "OMPI_MCA_ess_singleton_isolated=1"}),
                scratch.path() / "log"};
    Words quoted = child.command;
    for (std::string& word : quoted) word = shell_quote(word);
    result.command = fmt::to_string(fmt::join(quoted, " "));
    if (one.start != Start::alone && !is_loopback_up()) {
      result.detail = "the loopback interface is down. As root, run: ip link set lo up";
      return result;
    }

    const auto start = std::chrono::steady_clock::now();
    try {
      const std::optional<int> code = run_child(child, limit, [&] { return is_interrupted(); });
      result.output = (std::ostringstream() << std::ifstream(child.log).rdbuf()).str();
      if (code) {
        judge(*code, result);
      } else {
        result.detail = is_interrupted() ? "interrupted"
                                         : fmt::format("stopped after {:g} s", seconds_in(limit));
      }
    } catch (const InputError& error) {
      result.detail = error.what();
    }
    result.seconds = seconds_in(std::chrono::steady_clock::now() - start);
    result.has_timed_out =
        result.verdict == Verdict::failed && result.seconds >= timeout_share * seconds_in(limit);
    if (result.has_timed_out && !one.route.empty()) hung_routes_.emplace(one.route, one.name);
    return result;
  }

 private:
  static double seconds_in(std::chrono::duration<double> time) { return time.count(); }

  Words command_for(const Case& one, std::chrono::milliseconds limit) const {
    const double timeout = std::max(timeout_share * seconds_in(limit), 0.1);
    return with_launcher(one.start, {program_, "doctor", "--case", one.name, "--device",
                                     settings_.device == DeviceKind::cpu ? "cpu" : "cuda",
                                     "--threads", std::to_string(settings_.threads), "--timeout",
                                     fmt::format("{:.1f}s", timeout)});
  }

  void judge(int code, CaseResult& result) const {
    const Words passes = lines_after(passed_mark, result.output);
    const Words skips = lines_after(skipped_mark, result.output);
    const std::string error_mark = program_.filename().string() + ": ";
    const Words errors = lines_after(error_mark, result.output);
    if (code == 0 && !passes.empty()) {
      result.verdict = Verdict::passed;
      result.detail = passes.back();
    } else if (code == 0 && !skips.empty()) {
      result.verdict = Verdict::skipped;
      result.detail = skips.back();
    } else if (code == cannot_start && !result.output.empty()) {
      result.detail = result.output.substr(0, result.output.find('\n'));
    } else if (errors.empty()) {
      result.detail = describe_exit(code);
    } else {
      // An error's second line, which has the remedy, is indented as far as its first.
      const Words remedies = lines_after(std::string(error_mark.size(), ' '), result.output);
      result.detail = errors.front() + (remedies.empty() ? "" : " " + remedies.front());
    }
  }

  Settings settings_;
  bool has_timeout_;
  /// The case in which each of these routes has timed out.
  std::map<std::string_view, std::string> hung_routes_;
  std::filesystem::path program_ = std::filesystem::read_symlink("/proc/self/exe");
  /// A signal first ends the running case. It takes its course once the report is written.
  BorrowedSignals borrowed_;
  HeldSignals held_;
};

std::filesystem::path report_file(const Settings& settings) {
  if (!settings.to.empty()) return settings.to;
  // Checks of several GPUs may start in the same second.
  return fmt::format("lockstep-doctor-{:%Y%m%d-%H%M%S}-{}.txt", fmt::gmtime(std::time(nullptr)),
                     getpid());
}

void reject_own_choices(const CommandLine& line) {
  for (const char* name : {"precision", "collective"}) {
    if (line.options.has(name)) reject("each case chooses --{} itself.\nLeave that out.", name);
  }
}

ExitCode run_cases(const CommandLine& line) {
  const Settings settings = settings_with_defaults(line.options);
  const bool is_rehearsal = settings.device == DeviceKind::cpu;
  const std::vector<const Case*> cases = select_cases(settings.only);
  const std::filesystem::path file = report_file(settings);
  const std::string earlier = earlier_reports(file);
  Report report(is_rehearsal, cases.size());
  io::write_atomically(file, earlier + report.text());

  CaseRunner runner(line, settings);
  bool lacks_device = false;
  for (const Case* one : cases) {
    const CaseResult result = runner.run(*one);
    report.add(result);
    // The report is always up to date, since a host's time may run out at any moment.
    io::write_atomically(file, earlier + report.text());
    print_result(format_result(result));
    // The first case may only have waited for a slow disk. The second then decides.
    lacks_device =
        report.count(Verdict::passed) == 0 && !(one == cases.front() && result.has_timed_out);
    if (lacks_device || runner.is_interrupted()) break;
  }
  print_result(fmt::format("\nThe report is {}. Attach it when you report a bug.\n{}",
                           shell_quote(file.string()), report.score()));
  if (runner.is_interrupted()) return ExitCode::failed;
  if (lacks_device) return ExitCode::bad_input;
  return report.count(Verdict::failed) > 0 ? ExitCode::failed : ExitCode::finished;
}

}  // namespace

bool runs_full(const CommandLine& line) {
  return line.options.get<bool>("full") && !number_in_environment("OMPI_COMM_WORLD_SIZE") &&
         (number_in_environment("SLURM_STEP_NUM_TASKS").value_or(1) == 1 ||
          number_in_environment("SLURM_PTY_PORT"));
}

int run_full(const CommandLine& line) {
  try {
    reject_own_choices(line);
    if (line.options.has("heartbeat-timeout"))
      reject("--heartbeat-timeout has no effect with --full.\nLeave it out.");
    return static_cast<int>(run_cases(line));
  } catch (const std::exception& error) {
    std::cerr << line.program.name << ": " << for_display(error.what()) << '\n';
    const bool is_input = dynamic_cast<const InputError*>(&error) != nullptr;
    return static_cast<int>(is_input ? ExitCode::bad_input : ExitCode::failed);
  }
}

void run_one_case(Communicator& communicator, const CommandLine& line) {
  reject_own_choices(line);
  // If mpirun is killed, nothing else ends a rank that hangs.
  if (number_in_environment("OMPI_COMM_WORLD_SIZE") && !die_with_parent())
    fail("cannot tie this rank to mpirun: {}", describe_errno());
  const Settings settings = settings_with_defaults(line.options);
  StrategyOptions options = strategy_options(settings);
  options.device = options.device.value_or(DeviceKind::cuda);
  run_case(communicator, settings.case_name, options);
}

}  // namespace lockstep::app::checks
