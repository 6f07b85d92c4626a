#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "collectives/failure.hpp"
#include "collectives/failure_detector.hpp"
#include "collectives/job.hpp"

namespace lockstep::collectives {

/// A thread that answers for its rank whatever the rank is doing. When a job fails, the watchdogs
/// agree on which of them ends it, and with what message.
class Watchdog {
 public:
  /// Prints the failure and ends all ranks.
  using EndJob = std::function<void(const Failure&)>;

  /// Nothing else may use `transport`. It, `board` and `hosts` must outlive the watchdog.
  Watchdog(Transport& transport, StatusBoard& board, int rank, std::span<const std::string> hosts,
           EndJob end_job, bool sends_heartbeats);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Stops the thread, but first lets it finish with a failure that is being handled.
  ~Watchdog();

  /// Makes the job end within seconds. Any thread may call it, and the first failure counts.
  void report_failure(const Failure& failure);
  /// Restarts the timeouts of the other ranks. Any thread may call it.
  void ask_for_extension() { wants_extension_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class MessageType : std::uint8_t;
  struct Outgoing {
    std::unique_ptr<std::string> bytes;
    std::unique_ptr<Transfer> transfer;
  };

  void run();
  void exchange_heartbeats();
  void handle_own_failure(const Failure& failure);
  void receive_messages();
  void handle_message();
  void query_all();
  bool reports_are_final() const;
  std::string rescue();
  void end_silent_ranks();
  [[noreturn]] void end_with_launcher(const Failure& failure);
  [[noreturn]] void quit();
  void send(int to, MessageType type);
  void send_to_others(MessageType type);
  void pass_on_extension(int source);
  void send_extensions();
  void empty_outbox();
  Report& own_report() { return reports_[static_cast<std::size_t>(rank_)]; }

  Transport& transport_;
  StatusBoard& board_;
  int rank_;
  std::span<const std::string> hosts_;
  EndJob end_job_;

  // Only the thread uses these.
  std::vector<Report> reports_;
  std::string received_;
  std::unique_ptr<Transfer> inbox_;
  std::vector<Outgoing> outbox_;
  std::optional<FailureDetector> detector_;
  /// Whether the launcher is ending the job, which leaves the survivors under two seconds.
  bool hurries_ = false;
  /// The neighbours that have yet to get an extension. Those of one poll count as one.
  std::set<int> to_extend_;
  /// The lowest rank that is known to be alive.
  int coordinator_;
  /// When this rank learnt that the job must end.
  std::optional<Clock::time_point> failed_at_;
  /// When it queried all ranks.
  std::optional<Clock::time_point> queried_at_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<Failure> failure_;
  bool stop_ = false;
  std::atomic<bool> wants_extension_ = false;
  std::thread thread_;
};

}  // namespace lockstep::collectives
