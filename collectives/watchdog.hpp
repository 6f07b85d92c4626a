#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "collectives/status.hpp"
#include "collectives/transport.hpp"

namespace lockstep::collectives {

/// A thread that answers for its rank whatever the rank is doing, and agrees with the other ranks'
/// watchdogs on who ends a failed job, and with which words.
class Watchdog {
 public:
  /// Prints the verdict and ends all ranks.
  using EndJob = std::function<void(const Complaint&)>;

  /// Nothing else may use `transport`. It, `board` and `hosts` must outlive the watchdog.
  Watchdog(Transport& transport, StatusBoard& board, int rank, std::span<const std::string> hosts,
           EndJob end_job);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Stops the thread, but lets it see an inquiry through.
  ~Watchdog();

  /// Has the job ended within seconds. Any thread may call it, and the first complaint counts.
  void complain(const Complaint& complaint);
  /// Asks the other ranks to count their timeout anew. Any thread may call it.
  void ask_for_extension() { wants_extension_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Purpose : std::uint8_t;
  struct Note;
  struct Letter {
    std::vector<std::byte> bytes;
    std::unique_ptr<Transfer> transfer;
  };

  void run();
  void take_complaint(const Complaint& complaint);
  void read_notes();
  void take_note(const Note& note);
  void open_inquiry();
  bool verdict_is_due() const;
  void close_inquiry();
  [[noreturn]] void leave();
  void send(int to, Purpose purpose);
  void send_to_others(Purpose purpose);
  void empty_outbox();
  Report& own_report() { return reports_[static_cast<std::size_t>(rank_)]; }

  Transport& transport_;
  StatusBoard& board_;
  int rank_;
  std::span<const std::string> hosts_;
  EndJob end_job_;

  // Only the thread uses these.
  std::vector<Report> reports_;
  std::unique_ptr<Note> note_;
  std::unique_ptr<Transfer> inbox_;
  std::vector<Letter> outbox_;
  /// The lowest rank that is known to be alive.
  int judge_;
  /// When this rank learnt that the job must end.
  std::optional<Clock::time_point> alarmed_;
  /// When it questioned all ranks.
  std::optional<Clock::time_point> opened_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<Complaint> complaint_;
  bool stop_ = false;
  std::atomic<bool> wants_extension_ = false;
  std::thread thread_;
};

}  // namespace lockstep::collectives
