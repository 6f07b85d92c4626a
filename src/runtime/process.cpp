#include "runtime/process.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <sys/resource.h>
#include <unistd.h>

#include <lockstep/train/stopping.hpp>
#include <lockstep/train/strategy.hpp>

#include "collectives/mpi/mpi_job.hpp"
#include "collectives/timeout_scope.hpp"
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
constexpr std::chrono::milliseconds duplicate_window(100);

constexpr const char* unfinished = "the run is not finished. Launch the same command to go on.";

std::atomic<bool> owned = false;
std::atomic<process::LastFit> last_fit = process::LastFit::done;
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
bool is_repeated(const siginfo_t& signal) {
  if (signal.si_signo == SIGINT) return interrupted.exchange(true);
  if (signal.si_signo != SIGTERM) return false;
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  if (first_terminated.compare_exchange_strong(first, now)) return false;
  const bool from_launcher = std::ranges::any_of(
      launchers, [&](pid_t launcher) { return launcher != 0 && launcher == signal.si_pid; });
  return !from_launcher && now - first > duplicate_window;
}

void die_of(int signal) {
  // Neither fails for a valid signal.
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

void on_signal(int signal, siginfo_t* details, void* /*context*/) {
  if (is_repeated(*details) || (signal != SIGUSR1 && holders == 0)) die_of(signal);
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

/// The actions that `BorrowedSignals` gives back.
std::array<std::pair<int, struct sigaction>, 6> lent_actions{
    {{SIGUSR1, {}}, {SIGTERM, {}}, {SIGINT, {}}, {SIGHUP, {}}, {SIGPIPE, {}}, {SIGXFSZ, {}}}};

void install_signal_handlers() {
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
  owned = true;
}

/// Returns the message of a job that has stopped with work left.
std::optional<std::string> run_body(Communicator& world,
                                    const std::function<void(Communicator&)>& body) {
  try {
    body(world);
    process::throw_if_interrupted();
  } catch (const Stopped& stopped) {
    return stopped.what();
  }
  if (last_fit == process::LastFit::done) return std::nullopt;
  return unfinished;
}

void end_stopped(Communicator& world, const std::string& message) {
  // The first rank to exit takes the others with it, so all must have finished writing.
  const HeldSignals held;
  world.barrier();
  const std::string shared = world.broadcast_text(message);
  // mpirun follows any exit code but 0 with two banners about a failure, unless the job aborts.
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) world.abort(ExitCode::stopped, shared);
  std::cout.flush();
  if (world.rank() == 0) std::cerr << for_display(shared) + '\n';
  world.finalize();
}

/// The soft limit is often 1,024, for the sake of programs that call select(). Shards stay open as
/// far as it allows, so a refusal only costs time.
void raise_limit_on_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  // Some containers allow a billion, and a library may close or count up to the limit.
  constexpr rlim_t enough = 1 << 16;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, enough));
  static_cast<void>(setrlimit(RLIMIT_NOFILE, &limit));
}

int run_job(const char* program, std::chrono::milliseconds timeout,
            const std::function<void(Communicator&)>& body) {
  std::optional<Communicator> world;
  try {
    install_signal_handlers();
    raise_limit_on_open_files();
    world = collectives::join_world(timeout);
  } catch (const std::exception& error) {
    std::cerr << program << ": " << for_display(error.what()) << '\n';
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    return static_cast<int>(bad_input ? ExitCode::bad_input : ExitCode::failed);
  }
  try {
    if (const std::optional<std::string> message = run_body(*world, body)) {
      end_stopped(*world, *message);
      return static_cast<int>(ExitCode::stopped);
    }
    world->finalize();
  } catch (const InputError& error) {
    world->abort(ExitCode::bad_input, error.what());
  } catch (const std::exception& error) {
    world->abort(ExitCode::failed, error.what());
  } catch (...) {
    world->abort(ExitCode::failed, "an exception that is no std::exception");
  }
  return static_cast<int>(ExitCode::finished);
}

}  // namespace

bool process::is_owned() {
  return owned;
}

void process::set_last_fit(LastFit outcome) {
  if (owned) last_fit = outcome;
}

void process::throw_if_interrupted() {
  if (last_fit == LastFit::interrupted) throw Stopped(unfinished);
  if (last_fit != LastFit::lost) return;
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

BorrowedSignals::BorrowedSignals() : borrows_(!owned) {
  if (!borrows_) return;
  for (auto& [signal, action] : lent_actions) action = exchange_action(signal, nullptr);
  install_signal_handlers();
}

BorrowedSignals::~BorrowedSignals() {
  if (!borrows_) return;
  // Neither sigaction nor raise fails for a valid signal.
  for (const auto& [signal, action] : lent_actions) {
    static_cast<void>(sigaction(signal, &action, nullptr));
  }
  owned = false;
  interrupted = false;
  first_terminated = Clock::time_point();
  const bool has_stopped = last_fit.exchange(process::LastFit::done) != process::LastFit::done;
  const int signal = caught_signal.exchange(0);
  if (signal != 0 && signal != SIGUSR1 && !has_stopped) static_cast<void>(std::raise(signal));
}

int run(int /*argc*/, char** argv, const std::function<void(Communicator&)>& body) {
  return run_job(argv[0], CommunicatorOptions{}.timeout, body);
}

int run_watched(int /*argc*/, char** argv, std::chrono::milliseconds timeout,
                const std::function<void(Communicator&)>& body) {
  return run_job(argv[0], timeout, [&](Communicator& communicator) {
    const collectives::TimeoutScope timeout_scope(communicator);
    body(communicator);
  });
}

int run(int argc, char** argv, const std::function<void(Strategy&)>& body) {
  return run(argc, argv, [&](Communicator& communicator) {
    Strategy strategy(communicator);
    body(strategy);
  });
}

}  // namespace lockstep
