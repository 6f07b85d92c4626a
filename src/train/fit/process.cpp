#include "train/fit/process.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>

#include <unistd.h>

#include <lockstep/train/stopping.hpp>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

/// These programs may deliver one request twice. SLURM sends SIGTERM at the start and at the end of
/// a grace time, mpirun passes on one that SLURM has sent to the ranks too, and timeout signals
/// both its child and the process group.
constexpr std::array<std::string_view, 8> launcher_names{
    "slurmstepd", "mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "timeout"};
/// A wrapper script that passes on a signal to its own process group does so within this time.
constexpr std::chrono::milliseconds echo_time(100);

std::atomic<bool> ours = false;
std::atomic<process::Work> latest_work = process::Work::none;
std::atomic<int> holders = 0;
std::atomic<int> caught_signal = 0;
std::atomic<bool> interrupted = false;
std::atomic<Clock::time_point> first_terminated;
/// The launchers among this process's ancestors, and then zeros.
std::array<std::atomic<pid_t>, 8> launchers{};
static_assert(std::atomic<Clock::time_point>::is_always_lock_free, "a signal handler uses them");

void find_launchers() {
  auto* next = launchers.begin();
  for (std::int64_t pid = getppid(); pid > 0 && next != launchers.end();
       pid = process_status(pid, "PPid:").value_or(0)) {
    std::string name;
    std::ifstream(fmt::format("/proc/{}/comm", pid)) >> name;
    // Debian has mpirun.openmpi.
    if (std::ranges::count(launcher_names, name.substr(0, name.find('.'))) > 0) {
      *next++ = static_cast<pid_t>(pid);
    }
  }
}

/// Whether someone has asked for a second time, and so does not want to wait for a save.
bool insists(const siginfo_t& signal) {
  if (signal.si_signo == SIGINT) return interrupted.exchange(true);
  if (signal.si_signo != SIGTERM) return false;
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  if (first_terminated.compare_exchange_strong(first, now)) return false;
  const bool from_launcher = std::ranges::any_of(
      launchers, [&](pid_t launcher) { return launcher != 0 && launcher == signal.si_pid; });
  return !from_launcher && now - first > echo_time;
}

void die_of(int signal) {
  // Neither fails for a valid signal.
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

void on_signal(int signal, siginfo_t* details, void* /*context*/) {
  if (insists(*details) || (signal != SIGUSR1 && holders == 0)) die_of(signal);
  // A pipe's reader often dies of the very signal that is the real reason.
  if (signal != SIGPIPE || caught_signal == 0) caught_signal = signal;
}

/// Returns the action that the signal had. Null leaves it as it is.
struct sigaction exchange_action(int signal, const struct sigaction* action) {
  struct sigaction before {};
  if (sigaction(signal, action, &before) != 0) {
    fail("cannot handle signal {}: {}", signal, describe_errno());
  }
  return before;
}

}  // namespace

void process::take_over() {
  find_launchers();
  struct sigaction note {};
  note.sa_sigaction = on_signal;
  note.sa_flags = SA_RESTART | SA_SIGINFO;
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) exchange_action(signal, &note);
  for (const int signal : {SIGHUP, SIGPIPE}) {
    // Whoever has these ignored, as nohup does, wants the job to go on.
    if (exchange_action(signal, nullptr).sa_handler == SIG_DFL) exchange_action(signal, &note);
  }
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  struct sigaction ignore {};
  ignore.sa_handler = SIG_IGN;
  exchange_action(SIGXFSZ, &ignore);
  ours = true;
}

bool process::is_ours() {
  return ours;
}

process::Work process::work_left() {
  return latest_work;
}

void process::set_work_left(Work work) {
  if (ours) latest_work = work;
}

void process::throw_if_halted() {
  if (latest_work == Work::halted) throw Stopped(unfinished);
  if (latest_work != Work::abandoned) return;
  fail(
      "a signal stopped training before its end, and no checkpoint was saved.\n"
      "Give fit a folder in FitOptions::out, so that a stopped run can go on.");
}

HeldSignals::HeldSignals() {
  ++holders;
}

HeldSignals::~HeldSignals() {
  if (holding_) --holders;
}

int HeldSignals::caught() const {
  return caught_signal;
}

void HeldSignals::let_through() {
  if (!std::exchange(holding_, false) || --holders > 0) return;
  if (const int signal = caught(); signal != 0 && signal != SIGUSR1) die_of(signal);
}

}  // namespace lockstep
