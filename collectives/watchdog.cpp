// How the ranks of a failed job agree on one message, when any of them may be dead.
//
// Every message between watchdogs carries its sender's report, and a *query* asks for one in
// return. The *coordinator* is the lowest rank that is alive. It queries all ranks, diagnoses the
// failure, prints the message and ends the job.
//
//   rank 2 fails ── query ──► rank 0 ── queries ──► all ── reports ──► rank 0 prints and aborts
//
// A rank that is queried by a higher rank queries all, and one that hears from a lower rank leaves
// the rest to it. A rank that fails queries only rank 0 at first, which keeps the messages few. If
// rank 0 is silent it queries all, and so wakes the lowest rank that is not.
//
// A rank also fails when a neighbour's heartbeats stop. Messages name such *lost* ranks, so that
// nobody waits for them. If any rank is silent, the coordinator first *rescues* the job's work.
//
// The coordinator *mutes* the silent ranks, since the launcher wakes a stopped one before it kills
// it, and it would print a second message. A cut link leaves two partitions, each with its own
// coordinator. The launcher cannot end such a job, so each tells its own ranks to *quit*.
#include "collectives/watchdog.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <future>
#include <set>
#include <utility>

#include "collectives/failure.hpp"
#include "collectives/mpi/launch.hpp"
#include "collectives/schedule.hpp"
#include "core/packing.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// How often the thread polls for messages, in a healthy job and in a failed one.
constexpr auto idle_interval = 100ms;
constexpr auto failure_interval = 2ms;
/// How long a failed rank waits for rank 0 before it queries all.
constexpr auto time_for_rank_0 = 1s;
/// How long a rank has to answer, or to run into the same error as the others.
constexpr auto time_to_answer = 2s;
/// The same limit for a rank inside a collective, which either is stuck or is about to leave it.
constexpr auto time_to_leave = 500ms;
/// Each of those three limits, once the launcher has begun to end the job.
constexpr auto time_in_a_hurry = 300ms;
/// After this long the coordinator counts as dead, and each rank prints its own message.
constexpr auto time_for_coordinator = 8s;
/// How long the launcher gets to end a job that has lost a host, and to end a single rank.
constexpr auto time_for_launcher = 3s;
constexpr auto time_before_exit = 1s;
/// How long a rescue waits for one call of its device, such as a copy of all weights.
constexpr auto time_for_device = 30s;

/// A longer text is cut, so that every message fits the receive buffer.
constexpr std::size_t longest_failure_text = 16384;
constexpr std::size_t most_lost_ranks = 64;
constexpr std::size_t longest_message =
    longest_failure_text + sizeof(Status) + most_lost_ranks * sizeof(int) + 64;

[[noreturn]] void exit_silently() {
  std::this_thread::sleep_for(time_before_exit);
  std::_Exit(static_cast<int>(ExitCode::failed));
}

/// Lets a launcher that is ending the job get on with it, since nothing is left to save.
[[noreturn]] void exit_with_launcher() {
  constexpr auto interval = 20ms;
  for (auto waited = 0ms; waited < time_before_exit; waited += interval) {
    wake_launcher();
    std::this_thread::sleep_for(interval);
  }
  std::_Exit(static_cast<int>(ExitCode::failed));
}

}  // namespace

enum class Watchdog::MessageType : std::uint8_t { report, query, mute, quit, extension, rescuing };

Watchdog::Watchdog(Transport& transport, StatusBoard& board, int rank,
                   std::span<const std::string> hosts, EndJob end_job, bool sends_heartbeats)
    : transport_(transport),
      board_(board),
      rank_(rank),
      hosts_(hosts),
      end_job_(std::move(end_job)),
      reports_(hosts.size()),
      received_(longest_message, '\0'),
      inbox_(transport.make_transfer()),
      coordinator_(rank),
      thread_([this, sends_heartbeats] {
        try {
          if (sends_heartbeats) detector_.emplace(transport_, rank_, hosts_.size(), Clock::now());
          run();
        } catch (const std::exception& error) {
          end_job_({Cause::error, ExitCode::failed, error.what()});
        }
      }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Watchdog::report_failure(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = failure;
  wake_.notify_one();
}

void Watchdog::run() {
  own_report().answered = true;
  inbox_->receive(Transfer::anyone, 0, std::as_writable_bytes(std::span(received_)));
  while (!reports_are_final()) {
    std::unique_lock lock(mutex_);
    const auto has_news = [&] { return failure_ && own_report().failure.cause == Cause::none; };
    wake_.wait_for(lock, failed_at_ ? failure_interval : idle_interval,
                   [&] { return has_news() || (stop_ && !failed_at_); });
    const std::optional<Failure> news = has_news() ? failure_ : std::nullopt;
    if (stop_ && !failed_at_ && !news) return;
    lock.unlock();

    own_report().status = board_.read();
    if (news) handle_own_failure(*news);
    if (failed_at_ && own_report().failure.cause != Cause::error) {
      if (const auto error = board_.unreported_error()) handle_own_failure(*error);
    }
    receive_messages();
    exchange_heartbeats();
    send_extensions();
    if (failed_at_ &&
        (rank_ == 0 || reports_[0].lost ||
         Clock::now() - *failed_at_ > (hurries_ ? time_in_a_hurry : time_for_rank_0))) {
      query_all();
    }
    empty_outbox();
  }
  Failure failure = diagnose(reports_, hosts_);
  if (hurries_ && failure.cause == Cause::timeout) failure = launcher_is_ending();
  if (coordinator_ == rank_ && !std::ranges::all_of(reports_, &Report::answered)) {
    if (const std::string outcome = rescue(); !outcome.empty()) failure.text += '\n' + outcome;
    if (hurries_) end_with_launcher(failure);
    end_silent_ranks();
  }
  end_job_(failure);
}

void Watchdog::exchange_heartbeats() {
  if (!detector_) return;
  if (failed_at_) {
    // NCCL may report a dead rank before the heartbeats do, and the launcher then waits no longer.
    hurries_ |= take_launcher_warning() || detector_->is_warned();
    return;
  }
  const std::vector<int> silent = detector_->poll({.now = Clock::now(),
                                                   .limit = board_.heartbeat_timeout(),
                                                   .data_moved = board_.take_moved(),
                                                   .warned = take_launcher_warning()});
  silence_mpi(detector_->is_warned());
  if (silent.empty()) return;
  for (const int rank : silent) reports_[static_cast<std::size_t>(rank)].lost = true;
  hurries_ = detector_->is_warned();
  handle_own_failure(hurries_ ? launcher_is_ending()
                              : missed_heartbeats(board_.heartbeat_timeout()));
}

void Watchdog::handle_own_failure(const Failure& failure) {
  own_report().failure = failure;
  own_report().failure.text.resize(std::min(failure.text.size(), longest_failure_text));
  if (!failed_at_) failed_at_ = Clock::now();
  if (coordinator_ != rank_) {
    send(coordinator_, MessageType::report);
  } else if (rank_ != 0) {
    send(0, MessageType::query);
  }
}

void Watchdog::receive_messages() {
  while (inbox_->done()) {
    handle_message();
    inbox_->receive(Transfer::anyone, 0, std::as_writable_bytes(std::span(received_)));
  }
}

void Watchdog::handle_message() {
  Unpacker in(received_);
  const auto type = in.get<MessageType>();
  if (type == MessageType::extension) return pass_on_extension(in.get<int>());
  if (type == MessageType::mute) exit_silently();
  if (type == MessageType::quit) quit();
  if (type == MessageType::rescuing) board_.mark_rescuing();
  if (!failed_at_ || type == MessageType::rescuing) failed_at_ = Clock::now();
  const int sender = in.get<int>();
  reports_.at(static_cast<std::size_t>(sender)) = {
      true, in.get<Status>(), {in.get<Cause>(), in.get<ExitCode>(), std::string(in.text())}};
  hurries_ |= in.get<bool>();
  for (const int rank : in.vector<int>()) {
    Report& report = reports_.at(static_cast<std::size_t>(rank));
    report.lost = !report.answered;
  }
  coordinator_ = std::min(coordinator_, sender);
  if (type == MessageType::query) {
    send(sender, MessageType::report);
    query_all();
  }
}

/// Queries all ranks, unless that is done or is a lower rank's task.
void Watchdog::query_all() {
  if (queried_at_ || coordinator_ != rank_) return;
  queried_at_ = Clock::now();
  send_to_others(MessageType::query);
}

bool Watchdog::reports_are_final() const {
  if (!failed_at_) return false;
  if (coordinator_ != rank_ || !queried_at_)
    return Clock::now() - *failed_at_ > time_for_coordinator;
  const Clock::duration elapsed = Clock::now() - *queried_at_;
  if (elapsed > (hurries_ ? time_in_a_hurry : time_to_answer)) return true;
  // A lost rank explains the failure, so it only remains to learn who else is there.
  const bool is_explained = std::ranges::any_of(reports_, &Report::lost);
  return std::ranges::all_of(reports_, [&](const Report& report) {
    return report.lost || (report.answered && is_explained) ||
           report.failure.cause != Cause::none ||
           (report.status.waiting && elapsed > time_to_leave);
  });
}

/// Saves the rank's work on another thread, while this one keeps the survivors from ending the job.
std::string Watchdog::rescue() {
  const auto rescuer = std::make_shared<std::atomic<pid_t>>(0);
  std::packaged_task<std::string()> task([&board = board_, rescuer] {
    *rescuer = this_thread_id();
    return board.rescue();
  });
  std::future<std::string> outcome = task.get_future();
  // The file system may be beyond the cut link. The process ends soon either way.
  std::thread(std::move(task)).detach();
  for (auto waited = 0s; outcome.wait_for(1s) != std::future_status::ready; ++waited) {
    if (waited > std::max<std::chrono::milliseconds>(board_.timeout(), 1min)) {
      return "Saving the last step has not ended in time.";
    }
    // The GPU may be waiting for the lost rank, and would then never give up its weights.
    const auto patience = std::min<std::chrono::milliseconds>(board_.timeout(), time_for_device);
    for (const BlockingCall::Info& call : BlockingCall::older_than(patience)) {
      if (call.thread != *rescuer) continue;
      return std::string("The last step is not saved, since that is blocked in ") + call.name + '.';
    }
    board_.mark_rescuing();
    for (int other = 0; other < std::ssize(hosts_); ++other) {
      if (other != rank_ && reports_[static_cast<std::size_t>(other)].answered) {
        send(other, MessageType::rescuing);
      }
    }
    empty_outbox();
  }
  try {
    return outcome.get();
  } catch (const std::exception& error) {
    return std::string("Saving the last step failed: ") + error.what();
  }
}

/// MPI_Abort would only wait for the launcher, which already knows why the job ends.
void Watchdog::end_with_launcher(const Failure& failure) {
  print_failure(failure);
  send_to_others(MessageType::quit);
  empty_outbox();
  exit_with_launcher();
}

void Watchdog::end_silent_ranks() {
  std::set<std::string_view> lost(hosts_.begin(), hosts_.end());
  for (std::size_t rank = 0; rank < hosts_.size(); ++rank) {
    if (reports_[rank].answered) lost.erase(hosts_[rank]);
  }
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (!reports_[static_cast<std::size_t>(other)].answered) {
      send(other, MessageType::mute);
    } else if (other != rank_ && !lost.empty()) {
      send(other, MessageType::quit);
    }
  }
  // The messages need a moment to be read, before the abort makes the launcher end their receivers.
  for (const auto sent = Clock::now(); Clock::now() - sent < idle_interval;) {
    empty_outbox();
    std::this_thread::sleep_for(failure_interval);
  }
  if (lost.empty()) return;
  end_launcher_after(time_for_launcher);
  // MPI_Abort waits for the launcher's reply, which may have to cross the cut link.
  std::thread(exit_silently).detach();
}

/// Ends a rank that was told to quit, without a message and after its coordinator has printed.
void Watchdog::quit() {
  if (hurries_) exit_with_launcher();
  const auto own = hosts_.begin() + rank_;
  if (std::find(hosts_.begin(), own, *own) == own) end_launcher_after(time_for_launcher);
  exit_silently();
}

void Watchdog::send(int to, MessageType type) {
  // A lost rank may only be stopped, and must then be muted.
  if (reports_[static_cast<std::size_t>(to)].lost && type != MessageType::mute) return;
  std::vector<int> lost;
  for (int rank = 0; failed_at_ && rank < std::ssize(reports_); ++rank) {
    if (reports_[static_cast<std::size_t>(rank)].lost && lost.size() < most_lost_ranks) {
      lost.push_back(rank);
    }
  }
  const auto& [cause, code, text] = own_report().failure;
  Packer out;
  out.put(type).put(rank_).put(own_report().status).put(cause).put(code).put(text);
  out.put(hurries_).put(lost);
  const Outgoing& message = outbox_.emplace_back(
      Outgoing{std::make_unique<std::string>(out.take()), transport_.make_transfer()});
  try {
    message.transfer->send(to, 0, std::as_bytes(std::span(*message.bytes)));
  } catch (const Error&) {
    outbox_.pop_back();  // A rank that cannot be reached shows as silent.
  }
}

void Watchdog::send_to_others(MessageType type) {
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (other != rank_) send(other, type);
  }
}

/// An extension spreads along a tree, so that no rank contacts more than three others.
void Watchdog::pass_on_extension(int source) {
  if (source != rank_) board_.extend_wait();
  for (const int neighbour : tree_neighbours(rank_, static_cast<int>(hosts_.size()))) {
    if (neighbour != source) to_extend_.insert(neighbour);
  }
}

void Watchdog::send_extensions() {
  if (wants_extension_.exchange(false)) pass_on_extension(rank_);
  for (const int neighbour : std::exchange(to_extend_, {})) send(neighbour, MessageType::extension);
}

void Watchdog::empty_outbox() {
  std::erase_if(outbox_, [](const Outgoing& message) {
    try {
      return message.transfer->done();
    } catch (const Error&) {
      return true;
    }
  });
}

}  // namespace lockstep::collectives
