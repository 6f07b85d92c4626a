// Ranks as threads of one process. Where processes would end, these throw. Only a thread that is
// stuck cannot, so a stall ends the process.
#include "collectives/threads/thread_job.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "collectives/engine.hpp"
#include "collectives/stall_monitor.hpp"
#include "collectives/threads/thread_transport.hpp"
#include "collectives/verdict.hpp"
#include "core/fail.hpp"

namespace lockstep {
namespace collectives {
namespace {

/// The memory that the threads of one host are mapping. The first to come allocates it, and the
/// last takes it off the table.
struct Offer {
  std::shared_ptr<Buffer> memory;
  std::ptrdiff_t takers = 0;
};

/// What the threads share.
struct Team {
  explicit Team(const ThreadCluster& cluster)
      : hosts(cluster.hosts),
        room(cluster.shared_bytes),
        mailboxes(hosts.size()),
        boards(hosts.size()) {}

  /// Keeps the first failure. The later ones are its echoes.
  void record(std::exception_ptr exception) {
    const std::lock_guard lock(failure_mutex);
    if (!failed.exchange(true)) first_failure = std::move(exception);
  }

  /// Threads need no watchdog to ask how far the others have come.
  std::vector<Report> reports() const {
    std::vector<Report> all;
    all.reserve(boards.size());
    for (const StatusBoard& board : boards) all.push_back({true, board.read()});
    return all;
  }

  /// If a rank has failed before, the stall only keeps that message from getting out.
  [[noreturn]] void end_stalled(const Complaint& stall) {
    const std::lock_guard lock(failure_mutex);
    try {
      if (first_failure) std::rethrow_exception(first_failure);
    } catch (const std::exception& error) {
      end_process({Cause::error, ExitCode::failed, error.what()});
    } catch (...) {  // NOLINT(bugprone-empty-catch): it has no message
    }
    std::vector<Report> all = reports();
    for (Report& report : all) report.complaint = stall;
    end_process(verdict(all, hosts));
  }

  std::vector<std::string> hosts;
  std::size_t room;
  std::mutex offers_mutex;
  std::map<std::string, Offer> offers;
  std::vector<Mailbox> mailboxes;
  std::vector<StatusBoard> boards;
  std::atomic<bool> failed = false;
  std::mutex failure_mutex;
  std::exception_ptr first_failure;
  StallMonitor monitor{boards,
                       {.on_stall = [this](const Complaint& stall) { end_stalled(stall); },
                        .on_blocked_output =
                            [this] {
                              for (StatusBoard& board : boards) board.extend_wait();
                            }}};
};

class ThreadMemory final : public SharedMemory {
 public:
  ThreadMemory(Team& team, int rank)
      : team_(team), host_(team.hosts[static_cast<std::size_t>(rank)]) {}

  std::size_t room() const override { return team_.room; }
  bool commit(std::span<std::byte> /*part*/) override { return true; }

  Buffer map(std::size_t bytes, std::chrono::milliseconds /*timeout*/) override {
    const std::lock_guard lock(team_.offers_mutex);
    Offer& offer = team_.offers[host_];
    if (!offer.memory) {
      offer = {std::make_shared<Buffer>(Buffer::host(bytes)),
               std::ranges::count(team_.hosts, host_)};
    }
    auto memory = --offer.takers == 0 ? std::exchange(offer.memory, nullptr) : offer.memory;
    return {memory->data(), bytes, [memory](std::byte*) mutable { memory.reset(); }};
  }

 private:
  Team& team_;
  const std::string& host_;
};

class ThreadJob final : public Job {
 public:
  ThreadJob(Team& team, int rank)
      : team_(team), rank_(rank), transport_(team.mailboxes, rank), memory_(team, rank) {}

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return team_.hosts; }
  Transport& transport() override { return transport_; }
  SharedMemory& shared_memory() override { return memory_; }
  StatusBoard& board() override { return team_.boards[static_cast<std::size_t>(rank_)]; }

  void throw_if_failed() override {
    if (team_.failed) fail("rank {} stops because a rank has failed.", rank_);
  }

  [[noreturn]] void abort(const Complaint& complaint) override {
    const bool is_timeout = complaint.cause <= Cause::timeout;
    const std::string text = is_timeout ? blame(complaint) : complaint.text;
    const std::exception_ptr exception = complaint.code == ExitCode::bad_input
                                             ? std::make_exception_ptr(InputError(text))
                                             : std::make_exception_ptr(Error(text));
    team_.record(exception);
    if (is_timeout) team_.monitor.expire();
    std::rethrow_exception(exception);
  }

 private:
  std::string blame(const Complaint& complaint) const {
    std::vector<Report> reports = team_.reports();
    reports[static_cast<std::size_t>(rank_)].complaint = complaint;
    return verdict(reports, team_.hosts).text;
  }

  Team& team_;
  int rank_;
  ThreadTransport transport_;
  ThreadMemory memory_;
};

void run_rank(Team& team, int rank, const std::function<void(Communicator&)>& body) {
  try {
    Communicator communicator(
        std::make_unique<Communicator::Impl>(std::make_unique<ThreadJob>(team, rank)));
    body(communicator);
    // A rank that returns too early then shows as a mismatch, at once, and not as a timeout.
    communicator.finalize();
  } catch (...) {
    team.record(std::current_exception());
  }
}

}  // namespace

void run_on_threads(const ThreadCluster& cluster, const std::function<void(Communicator&)>& body) {
  Team team(cluster);
  std::vector<std::jthread> threads;
  try {
    for (int rank = 0; rank < std::ssize(cluster.hosts); ++rank) {
      threads.emplace_back([&, rank] { run_rank(team, rank, body); });
    }
  } catch (...) {
    team.record(std::current_exception());
  }
  threads.clear();
  if (team.first_failure) std::rethrow_exception(team.first_failure);
}

}  // namespace collectives

void run_on_threads(int ranks, const std::function<void(Communicator&)>& body) {
  constexpr int most_ranks = 1024;
  if (ranks < 1 || ranks > most_ranks) {
    reject("cannot run {} ranks as threads. Ask for 1 to {}.", ranks, most_ranks);
  }
  collectives::run_on_threads(
      {std::vector(static_cast<std::size_t>(ranks), collectives::host_name())}, body);
}

}  // namespace lockstep
