// How the ranks of a failed job agree on one message, when any of them may be dead.
//
// Watchdogs exchange *notes*, each with its sender's report. A *question* is a note that asks for
// one in return. An *inquiry* questions all ranks. The *judge* is the lowest rank that is alive:
// it holds an inquiry, gives the verdict and ends the job.
//
//   rank 2 complains ── question ──► rank 0 ── questions ──► all ── reports ──► rank 0: verdict
//
// Whoever is questioned by a higher rank opens an inquiry, and whoever hears from a lower rank
// leaves the verdict to that one. A rank that complains asks only rank 0 at first, which keeps the
// notes few. If rank 0 is silent it questions all, and so wakes the lowest rank that is not.
//
// The judge *hushes* the silent ranks, since the launcher wakes a stopped one before it kills it.
// A cut link leaves two parts, each with a judge of its own. The launcher cannot end such a job, so
// each judge also *dismisses* the ranks that it still reaches.
#include "collectives/watchdog.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <set>
#include <utility>

#include "collectives/launcher.hpp"
#include "collectives/verdict.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// How often the thread looks for notes, in a healthy job and in a failed one.
constexpr auto idle_interval = 100ms;
constexpr auto alarmed_interval = 2ms;
/// How long a rank that complains waits for rank 0 before it questions all.
constexpr auto time_for_first = 1s;
/// How long a rank has to answer, or to run into the same error as the others.
constexpr auto time_to_answer = 2s;
/// The same for a rank inside a collective, which either is stuck or is about to leave it.
constexpr auto time_to_leave = 500ms;
/// After this long without an end, the judge itself has died, and each rank speaks for itself.
constexpr auto time_to_judge = 8s;
/// How long the launcher has to end a job that has lost a host, and a dismissed rank waits for it.
constexpr auto time_for_launcher = 3s;
constexpr auto time_for_dismissed = 1s;

[[noreturn]] void exit_in_silence() {
  std::this_thread::sleep_for(time_for_dismissed);
  std::_Exit(static_cast<int>(ExitCode::failed));
}

}  // namespace

enum class Watchdog::Purpose : std::uint8_t { answer, question, hush, dismissal, extension };

struct Watchdog::Note {
  int sender = 0;
  Purpose purpose = Purpose::answer;
  Cause cause = Cause::none;
  ExitCode code = ExitCode::failed;
  Status status;
  std::size_t length = 0;
  /// Only the first `length` letters travel.
  std::array<char, 16384> text{};
};

Watchdog::Watchdog(Transport& transport, StatusBoard& board, int rank,
                   std::span<const std::string> hosts, EndJob end_job)
    : transport_(transport),
      board_(board),
      rank_(rank),
      hosts_(hosts),
      end_job_(std::move(end_job)),
      reports_(hosts.size()),
      note_(std::make_unique<Note>()),
      inbox_(transport.make_transfer()),
      judge_(rank),
      thread_([this] {
        try {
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

void Watchdog::complain(const Complaint& complaint) {
  const std::lock_guard lock(mutex_);
  if (!complaint_) complaint_ = complaint;
  wake_.notify_one();
}

void Watchdog::run() {
  own_report().answered = true;
  inbox_->receive(Transfer::anyone, 0, std::as_writable_bytes(std::span(note_.get(), 1)));
  while (!verdict_is_due()) {
    std::unique_lock lock(mutex_);
    const auto has_news = [&] { return complaint_ && own_report().complaint.cause == Cause::none; };
    wake_.wait_for(lock, alarmed_ ? alarmed_interval : idle_interval,
                   [&] { return has_news() || (stop_ && !alarmed_); });
    const std::optional<Complaint> news = has_news() ? complaint_ : std::nullopt;
    if (stop_ && !alarmed_ && !news) return;
    lock.unlock();

    own_report().status = board_.read();
    if (news) take_complaint(*news);
    read_notes();
    if (wants_extension_.exchange(false)) send_to_others(Purpose::extension);
    if (alarmed_ && (rank_ == 0 || Clock::now() - *alarmed_ > time_for_first)) open_inquiry();
    empty_outbox();
  }
  if (judge_ == rank_ && !std::ranges::all_of(reports_, &Report::answered)) close_inquiry();
  end_job_(verdict(reports_, hosts_));
}

void Watchdog::take_complaint(const Complaint& complaint) {
  own_report().complaint = complaint;
  own_report().complaint.text.resize(std::min(complaint.text.size(), note_->text.size()));
  if (judge_ != rank_) {
    send(judge_, Purpose::answer);
  } else if (rank_ != 0) {
    send(0, Purpose::question);
  }
  if (!alarmed_) alarmed_ = Clock::now();
}

void Watchdog::read_notes() {
  while (inbox_->done()) {
    take_note(*note_);
    inbox_->receive(Transfer::anyone, 0, std::as_writable_bytes(std::span(note_.get(), 1)));
  }
}

void Watchdog::take_note(const Note& note) {
  if (note.purpose == Purpose::extension) return board_.extend_wait();
  if (note.purpose == Purpose::hush) exit_in_silence();
  if (note.purpose == Purpose::dismissal) leave();
  if (!alarmed_) alarmed_ = Clock::now();
  reports_.at(static_cast<std::size_t>(note.sender)) = {
      true, note.status, {note.cause, note.code, std::string(note.text.data(), note.length)}};
  judge_ = std::min(judge_, note.sender);
  if (note.purpose == Purpose::question) {
    send(note.sender, Purpose::answer);
    open_inquiry();
  }
}

/// Questions all ranks, unless that is done or is a lower rank's task.
void Watchdog::open_inquiry() {
  if (opened_ || judge_ != rank_) return;
  opened_ = Clock::now();
  send_to_others(Purpose::question);
}

bool Watchdog::verdict_is_due() const {
  if (!alarmed_) return false;
  if (judge_ != rank_ || !opened_) return Clock::now() - *alarmed_ > time_to_judge;
  const Clock::duration elapsed = Clock::now() - *opened_;
  return elapsed > time_to_answer || std::ranges::all_of(reports_, [&](const Report& report) {
           return report.complaint.cause != Cause::none ||
                  (report.status.waiting && elapsed > time_to_leave);
         });
}

void Watchdog::close_inquiry() {
  std::set<std::string_view> lost(hosts_.begin(), hosts_.end());
  for (std::size_t rank = 0; rank < hosts_.size(); ++rank) {
    if (reports_[rank].answered) lost.erase(hosts_[rank]);
  }
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (!reports_[static_cast<std::size_t>(other)].answered) {
      send(other, Purpose::hush);
    } else if (other != rank_ && !lost.empty()) {
      send(other, Purpose::dismissal);
    }
  }
  // The launcher may end those ranks before they have looked.
  for (const auto sent = Clock::now(); Clock::now() - sent < idle_interval;) {
    empty_outbox();
    std::this_thread::sleep_for(alarmed_interval);
  }
  if (lost.empty()) return;
  end_launcher_after(time_for_launcher);
  // An abort waits for the launcher's word, which may have to cross the cut.
  std::thread(exit_in_silence).detach();
}

/// Ends a dismissed rank, in silence and after its judge has spoken.
void Watchdog::leave() {
  const auto own = hosts_.begin() + rank_;
  if (std::find(hosts_.begin(), own, *own) == own) end_launcher_after(time_for_launcher);
  exit_in_silence();
}

void Watchdog::send(int to, Purpose purpose) {
  const auto& [cause, code, text] = own_report().complaint;
  Note note{rank_, purpose, cause, code, own_report().status, text.size()};
  std::ranges::copy(text, note.text.begin());
  const auto bytes = std::as_bytes(std::span(&note, 1)).first(offsetof(Note, text) + text.size());
  const Letter& letter =
      outbox_.emplace_back(Letter{{bytes.begin(), bytes.end()}, transport_.make_transfer()});
  try {
    letter.transfer->send(to, 0, letter.bytes);
  } catch (const Error&) {
    outbox_.pop_back();  // A rank that cannot be reached shows as silent.
  }
}

void Watchdog::send_to_others(Purpose purpose) {
  for (int other = 0; other < std::ssize(hosts_); ++other) {
    if (other != rank_) send(other, purpose);
  }
}

void Watchdog::empty_outbox() {
  std::erase_if(outbox_, [](const Letter& letter) {
    try {
      return letter.transfer->done();
    } catch (const Error&) {
      return true;
    }
  });
}

}  // namespace lockstep::collectives
