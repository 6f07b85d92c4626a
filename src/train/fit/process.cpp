#include "train/fit/process.hpp"

#include <atomic>
#include <csignal>
#include <utility>

#include <lockstep/train/stopping.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::atomic<bool> ours = false;
std::atomic<process::Work> latest_work = process::Work::none;
std::atomic<int> holders = 0;
std::atomic<int> caught_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler uses them");

void die_of(int signal) {
  // Neither fails for a valid signal.
  static_cast<void>(std::signal(signal, SIG_DFL));
  static_cast<void>(std::raise(signal));
}

void on_signal(int signal) {
  const int earlier = caught_signal.exchange(signal);
  // Launchers repeat SIGTERM on their own. Only a person repeats Ctrl-C.
  const bool insists = signal == SIGINT && earlier == SIGINT;
  if (insists || (signal != SIGUSR1 && holders == 0)) die_of(signal);
}

void handle(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  if (sigaction(signal, &action, nullptr) != 0) {
    fail("cannot handle signal {}: {}", signal, describe_errno());
  }
}

}  // namespace

void process::take_over() {
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) handle(signal, on_signal);
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  handle(SIGXFSZ, SIG_IGN);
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
  if (const int signal = caught(); signal == SIGTERM || signal == SIGINT) die_of(signal);
}

}  // namespace lockstep
