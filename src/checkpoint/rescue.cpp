#include "checkpoint/rescue.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checkpoint/failures.hpp"
#include "checkpoint/run_folder.hpp"
#include "collectives/engine.hpp"
#include "runtime/agreement.hpp"
#include "step/state.hpp"

namespace lockstep {
namespace {

/// The kernel puts a line on the disk within half a minute, which this covers at ten lines a
/// second.
constexpr std::size_t longest_log_tail = 64 << 10;
/// How long an update or a callback may take to end.
constexpr std::chrono::seconds time_to_settle(2);

collectives::StatusBoard& board_of(const TrainStep& step) {
  return Communicator::Impl::of(step.context().communicator).job().board();
}

/// Runs `work` in a copy of this process, and returns its text. mpirun kills the survivors two
/// seconds after a rank has died, and a large save takes longer. The copy is in a session of its
/// own, so it goes on. `work` must not throw.
std::string outside_the_job(const std::function<std::string()>& work) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return work();
  const io::Descriptor from_child(ends[0]);
  io::Descriptor to_parent(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return work();
  if (child == 0) {
    // The launcher waits for a rank's pipes to close, and the next job for the kernel's lock. No
    // failure of these calls would harm the save.
    ::setsid();
    ::dup2(to_parent.get(), STDIN_FILENO);
    ::syscall(SYS_close_range, 1U, ~0U, 0U);
    const std::string text = work();
    ::_exit(::write(STDIN_FILENO, text.data(), text.size()) < 0 ? 1 : 0);
  }
  to_parent = io::Descriptor();
  std::string text;
  std::array<char, 512> piece{};
  for (ssize_t count = 0; (count = ::read(from_child.get(), piece.data(), piece.size())) != 0;) {
    if (count > 0) text.append(piece.data(), static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR) break;
  }
  int status = 0;
  const bool was_killed = ::waitpid(child, &status, 0) == child && WIFSIGNALED(status);
  return was_killed ? "The process that was saving the last step was killed." : text;
}

/// Holds off the successor while it exists. A forked process leaves that to a child of its own,
/// since a new thread would reuse the stacks of the rank's threads, and the run lies on one of
/// them.
class Hold {
 public:
  Hold(const Staging& staging, bool is_forked) {
    if (!is_forked) {
      thread_ = staging.hold_off_successor();
      return;
    }
    // If a call fails, the save may still end before the next job begins.
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
    const io::Descriptor from_parent(ends[0]);
    to_child_ = io::Descriptor(ends[1]);
    child_ = ::fork();
    if (child_ != 0) return;
    to_child_ = io::Descriptor();
    hold_until_closed(staging, from_parent.get());
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    to_child_ = io::Descriptor();
    if (child_ > 0) static_cast<void>(::waitpid(child_, nullptr, 0));
  }

 private:
  [[noreturn]] static void hold_until_closed(const Staging& staging, int pipe) noexcept {
    const std::jthread thread = staging.hold_off_successor();
    char nothing = 0;
    while (::read(pipe, &nothing, 1) < 0 && errno == EINTR) {
    }
    ::_exit(0);
  }

  std::jthread thread_;
  io::Descriptor to_child_;
  pid_t child_ = -1;
};

}  // namespace

bool Rescue::is_possible(const TrainStep& step) {
  const GradientSync::Traits& traits = step.sync().traits();
  return traits.replicates_optimizer && traits.ranks_in_step > 1;
}

Rescue::Rescue(TrainStep& step, const RunState& state, Target target)
    : step_(step),
      target_(std::move(target)),
      store_(target_.folder / RunFolder::checkpoints_folder,
             [this] { FolderLock::confirm(target_.folder, target_.lock); }),
      stream_(step.replica().device().make_stream()) {
  earlier_updates_ = count_updates(step, *stream_) - updates_after(state);
  log_tail_.reserve(longest_log_tail);
  offer(state, state.postponed);
  after_in_flight_ = state.position;
  board_of(step).set_rescue([this] { return save(); });
}

Rescue::~Rescue() {
  board_of(step_).set_rescue({});
}

void Rescue::offer(const RunState& state, bool postponed) {
  const std::lock_guard lock(mutex_);
  if (offered_.step.number != state.step.number) offered_at_ = std::chrono::system_clock::now();
  offered_ = state;
  offered_.postponed = postponed;
  is_offered_ = true;
  ticket_in_flight_.reset();
}

void Rescue::offer_in_flight(const StepInfo& step, const data::Position& after) {
  const std::lock_guard lock(mutex_);
  ticket_in_flight_ = step_.ticket_of_oldest();
  in_flight_ = step;
  after_in_flight_ = after;
}

void Rescue::withdraw() {
  const std::lock_guard lock(mutex_);
  is_offered_ = false;
}

void Rescue::log(std::string_view line) {
  const std::lock_guard lock(mutex_);
  while (!log_tail_.empty() && log_tail_.size() + line.size() > longest_log_tail) {
    log_tail_.erase(0, log_tail_.find('\n', log_tail_.size() / 8) + 1);
  }
  log_tail_ += line;
}

std::string Rescue::save() {
  const auto deadline = std::chrono::steady_clock::now() + time_to_settle;
  do {
    if (const std::optional<std::string> outcome = try_to_save()) return *outcome;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  } while (std::chrono::steady_clock::now() < deadline);
  return "The weights were being changed, so the last step is not saved.";
}

std::optional<std::string> Rescue::try_to_save() {
  // This also holds the loop at its next offer.
  const std::lock_guard lock(mutex_);
  const std::optional<RunState> state = state_on_device();
  if (!state) return std::nullopt;
  if (state->step.number == 0) return "";
  // The next job may take the lock while a large state is copied, so it is held off first.
  std::unique_ptr<Staging> staging;
  TensorMap tensors;
  // A forked process cannot use a GPU. Host memory it has as it was at the fork.
  if (step_.replica().device().asynchronous()) {
    staging = store_.begin_last_save();
    const std::jthread hold = staging->hold_off_successor();
    tensors = copy_state(step_, *stream_);
  }
  const std::string outcome = outside_the_job([&, rank_pid = ::getpid()]() -> std::string {
    try {
      // This process removes the folder, since its parent may be gone by then.
      const std::unique_ptr<Staging> own = staging ? std::move(staging) : store_.begin_last_save();
      const Hold hold(*own, /*is_forked=*/::getpid() != rank_pid);
      if (tensors.empty()) tensors = copy_state(step_, *stream_);
      if (count_updates(tensors) != updates_after(*state)) return "";
      return write(*own, *state, std::move(tensors));
    } catch (const std::exception& error) {
      return fmt::format("Saving step {} failed: {}", state->step.number, error.what());
    }
  });
  return outcome.empty() ? std::nullopt : std::optional(outcome);
}

std::optional<RunState> Rescue::state_on_device() {
  if (!is_offered_) return std::nullopt;
  RunState state = offered_;
  const auto result = ticket_in_flight_ ? step_.peek(*ticket_in_flight_) : std::nullopt;
  // Only all ranks together can account for a bad example or a skipped step.
  if (result && !result->skipped && (result->flags & request::bad_example) == 0) {
    state.count(in_flight_, *result, after_in_flight_);
    state.non_finite.in_a_row = 0;
    state.postponed = true;
  }
  if (count_updates(step_, *stream_) != updates_after(state)) return std::nullopt;
  return state;
}

std::int64_t Rescue::updates_after(const RunState& state) const {
  return earlier_updates_ + state.step.number - state.skipped_steps;
}

std::string Rescue::write(const Staging& staging, const RunState& state, TensorMap tensors) const {
  const std::int64_t step = state.step.number;
  const std::vector<std::int64_t> saved = store_.steps();
  const std::int64_t newest = saved.empty() ? 0 : saved.front();
  // If rank 0 was lost while it saved the best step, the run must pass through that step again.
  const std::int64_t best = state.evaluations.best.value_or(Best{}).step;
  if (target_.keeps_best && newest < best && best < step) {
    return fmt::format("Step {} is not saved, since the best, step {}, is not yet.", step, best);
  }
  if (newest < step) {
    Json notes = Json::parse(target_.identity);
    notes["state"] = to_json(state);
    notes["time"] = unix_time(offered_at_);
    notes["log_tail"] = log_tail_;
    store_.finish_last_save(staging, step, std::move(tensors), notes);
  }
  return fmt::format("Step {} is saved in {}.", std::max(step, newest), target_.folder.string());
}

}  // namespace lockstep
