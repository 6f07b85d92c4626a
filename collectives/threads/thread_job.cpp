// Ranks as threads of one process. A failure that would end MPI processes is thrown here instead. A
// thread that is stuck cannot throw, so a stall still ends the process.
#include "collectives/threads/thread_job.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <thread>
#include <utility>

#include <unistd.h>

#include "collectives/activity.hpp"
#include "collectives/engine.hpp"
#include "collectives/failure.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace collectives {
namespace {

class ThreadTransfer;

/// The messages that wait for one rank, oldest first. They are linked through their senders'
/// transfers, so that posting one allocates nothing.
struct Mailbox {
  std::mutex mutex;
  ThreadTransfer* first = nullptr;
};

class ThreadTransfer final : public Transfer {
 public:
  ThreadTransfer(std::span<Mailbox> mailboxes, int rank) : mailboxes_(mailboxes), rank_(rank) {}

  /// Cancels a message that has not been received.
  ~ThreadTransfer() override {
    if (state_ != State::sending) return;
    const std::lock_guard lock(mailbox_of(peer_).mutex);
    ThreadTransfer*& link = find(peer_, [&](const ThreadTransfer& sent) { return &sent == this; });
    if (link != nullptr) link = next_;
  }

  void send(int to, std::uint64_t tag, std::span<const std::byte> bytes) override {
    peer_ = to;
    tag_ = tag;
    message_.assign(bytes.begin(), bytes.end());
    next_ = nullptr;
    state_ = State::sending;
    const std::lock_guard lock(mailbox_of(to).mutex);
    find(to, [](const ThreadTransfer&) { return false; }) = this;
  }

  void receive(int from, std::uint64_t tag, std::span<std::byte> bytes) override {
    peer_ = from;
    tag_ = tag;
    destination_ = bytes;
    state_ = State::receiving;
  }

  bool done() override {
    if (state_ == State::receiving) collect();
    return state_ == State::idle;
  }

 private:
  enum class State : std::uint8_t { idle, sending, receiving };

  Mailbox& mailbox_of(int rank) const { return mailboxes_[static_cast<std::size_t>(rank)]; }

  /// The link to the oldest wanted message for `rank`, or else the null link at the list's end.
  template <class Predicate>
  ThreadTransfer*& find(int rank, Predicate wanted) const {
    ThreadTransfer** link = &mailbox_of(rank).first;
    while (*link != nullptr && !wanted(**link)) link = &(*link)->next_;
    return *link;
  }

  void collect() {
    const std::lock_guard lock(mailbox_of(rank_).mutex);
    ThreadTransfer*& link = find(rank_, [&](const ThreadTransfer& sent) {
      return sent.tag_ == tag_ && (peer_ == anyone || sent.rank_ == peer_);
    });
    if (link == nullptr) return;
    ThreadTransfer& sent = *link;
    if (sent.message_.size() > destination_.size()) {
      fail("rank {} sent {} bytes to rank {}, which has room for {}.", sent.rank_,
           sent.message_.size(), rank_, destination_.size());
    }
    std::ranges::copy(sent.message_, destination_.begin());
    link = sent.next_;
    sent.state_ = State::idle;
    state_ = State::idle;
  }

  std::span<Mailbox> mailboxes_;
  int rank_;
  int peer_ = 0;
  std::uint64_t tag_ = 0;
  std::vector<std::byte> message_;
  std::span<std::byte> destination_;
  ThreadTransfer* next_ = nullptr;
  /// The receiver ends a send.
  std::atomic<State> state_ = State::idle;
};

/// Moves bytes between threads of one process. A message is copied once by its sender and once by
/// its receiver. No rank touches another's elements, so one that throws may free its own at once.
class ThreadTransport final : public Transport {
 public:
  /// `mailboxes` has one for each rank, and must outlive the transport.
  ThreadTransport(std::span<Mailbox> mailboxes, int rank) : mailboxes_(mailboxes), rank_(rank) {}

  std::string_view name() const override { return "threads"; }
  std::unique_ptr<Transfer> make_transfer() override {
    return std::make_unique<ThreadTransfer>(mailboxes_, rank_);
  }

 private:
  std::span<Mailbox> mailboxes_;
  int rank_;
};

/// The memory that the threads of one host are mapping. The first to come allocates it, and the
/// last clears this entry.
struct Mapping {
  std::shared_ptr<Buffer> memory;
  std::ptrdiff_t ranks_to_come = 0;
};

/// What the threads share.
struct ThreadGroup {
  explicit ThreadGroup(const ThreadCluster& cluster)
      : hosts(cluster.hosts),
        room(cluster.shared_bytes),
        rdma_ranks(cluster.rdma_ranks),
        mailboxes(hosts.size()),
        boards(hosts.size()) {}

  /// Keeps the first failure, since the later ones only follow from it.
  void record(std::exception_ptr exception) {
    const std::lock_guard lock(failure_mutex);
    if (!failed.exchange(true)) first_failure = std::move(exception);
  }

  /// Threads need no watchdog to ask how far the others have come.
  std::vector<Report> reports() const {
    std::vector<Report> all;
    all.reserve(boards.size());
    for (const StatusBoard& board : boards) {
      all.push_back({true, board.read(), board.unreported_error().value_or(Failure{})});
    }
    return all;
  }

  void extend_waits() {
    for (StatusBoard& board : boards) board.extend_wait();
  }

  /// Ends the process. If a rank failed before the stall, its error is the one to print.
  [[noreturn]] void end_stalled(const Failure& stall, const StatusBoard* board) {
    const std::lock_guard lock(failure_mutex);
    try {
      if (first_failure) std::rethrow_exception(first_failure);
    } catch (const std::exception& error) {
      end_process({Cause::error, ExitCode::failed, error.what()});
    } catch (...) {  // NOLINT(bugprone-empty-catch): it has no message
    }
    std::vector<Report> all = reports();
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      if (board == nullptr || board == &boards[rank]) all[rank].failure = stall;
    }
    end_process(diagnose(all, hosts));
  }

  std::vector<std::string> hosts;
  std::size_t room;
  int rdma_ranks;
  std::mutex mappings_mutex;
  std::map<std::string, Mapping> mappings;
  std::vector<Mailbox> mailboxes;
  std::vector<StatusBoard> boards;
  std::atomic<bool> failed = false;
  std::mutex failure_mutex;
  std::exception_ptr first_failure;
  StallMonitor monitor{boards,
                       {.on_stall = std::bind_front(&ThreadGroup::end_stalled, this),
                        .on_waiting = [this] { extend_waits(); }}};
};

class ThreadMemory final : public SharedMemory {
 public:
  ThreadMemory(ThreadGroup& group, int rank)
      : group_(group), host_(group.hosts[static_cast<std::size_t>(rank)]) {}

  std::size_t room() const override { return group_.room; }
  bool commit(std::span<std::byte> /*part*/) override { return true; }

  Buffer map(std::size_t bytes, std::chrono::milliseconds /*timeout*/) override {
    const std::lock_guard lock(group_.mappings_mutex);
    Mapping& mapping = group_.mappings[host_];
    if (!mapping.memory) {
      mapping = {std::make_shared<Buffer>(Buffer::host(bytes)),
                 std::ranges::count(group_.hosts, host_)};
    }
    auto memory =
        --mapping.ranks_to_come == 0 ? std::exchange(mapping.memory, nullptr) : mapping.memory;
    return {memory->data(), bytes, [memory](std::byte*) mutable { memory.reset(); }};
  }

 private:
  ThreadGroup& group_;
  const std::string& host_;
};

class ThreadJob final : public Job {
 public:
  ThreadJob(ThreadGroup& group, int rank)
      : group_(group), rank_(rank), transport_(group.mailboxes, rank), memory_(group, rank) {}

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return group_.hosts; }
  Transport& transport() override { return transport_; }
  Fabric fabric() const override { return {.is_rdma = rank_ < group_.rdma_ranks}; }
  SharedMemory& shared_memory() override { return memory_; }
  StatusBoard& board() override { return group_.boards[static_cast<std::size_t>(rank_)]; }

  void extend_waits() override { group_.extend_waits(); }

  void throw_if_failed() override {
    if (group_.failed) fail("rank {} stops because a rank has failed.", rank_);
  }

  [[noreturn]] void abort(const Failure& failure) override {
    const bool is_timeout = failure.cause <= Cause::timeout;
    const std::string text = is_timeout ? explain_timeout(failure) : failure.text;
    const std::exception_ptr exception = failure.code == ExitCode::bad_input
                                             ? std::make_exception_ptr(InputError(text))
                                             : std::make_exception_ptr(Error(text));
    group_.record(exception);
    if (is_timeout) group_.monitor.expire();
    std::rethrow_exception(exception);
  }

 private:
  std::string explain_timeout(const Failure& failure) const {
    std::vector<Report> reports = group_.reports();
    reports[static_cast<std::size_t>(rank_)].failure = failure;
    return diagnose(reports, group_.hosts).text;
  }

  ThreadGroup& group_;
  int rank_;
  ThreadTransport transport_;
  ThreadMemory memory_;
};

void run_rank(ThreadGroup& group, int rank, const std::function<void(Communicator&)>& body) {
  try {
    Communicator communicator(
        std::make_unique<Communicator::Impl>(std::make_unique<ThreadJob>(group, rank)));
    body(communicator);
    // A rank that returns too early then shows as a mismatch, at once, and not as a timeout.
    communicator.finalize();
  } catch (...) {
    group.record(std::current_exception());
  }
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), name.size()) != 0) {
    fail("cannot read the host's name: {}.", describe_errno());
  }
  return name.data();
}

void run_on_threads(const ThreadCluster& cluster, const std::function<void(Communicator&)>& body) {
  ThreadGroup group(cluster);
  std::vector<std::jthread> threads;
  try {
    for (int rank = 0; rank < std::ssize(cluster.hosts); ++rank) {
      threads.emplace_back([&, rank] { run_rank(group, rank, body); });
    }
  } catch (...) {
    group.record(std::current_exception());
  }
  threads.clear();
  if (group.first_failure) std::rethrow_exception(group.first_failure);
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
