// Ranks as MPI processes: all that mpirun or srun launched, or those of a program's communicator.
#include "collectives/mpi/mpi_job.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <mpi.h>

#include <lockstep/collectives/mpi_adapter.hpp>

#include "collectives/activity.hpp"
#include "collectives/engine.hpp"
#include "collectives/failure.hpp"
#include "collectives/mpi/fabric.hpp"
#include "collectives/mpi/launch.hpp"
#include "collectives/mpi/mpi_transport.hpp"
#include "collectives/watchdog.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace collectives {
namespace {

using namespace std::chrono_literals;

/// Who started MPI, and so must end it.
enum class Owner : std::uint8_t { lockstep, program };

bool mpi_has_started() {
  int started = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  return started != 0;
}

bool mpi_allows_threads() {
  int level = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  return level == MPI_THREAD_MULTIPLE;
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(communicator, &rank), "MPI_Comm_rank");
  return rank;
}

int ranks_in(MPI_Comm communicator) {
  int ranks = 0;
  check_mpi(MPI_Comm_size(communicator, &ranks), "MPI_Comm_size");
  return ranks;
}

void start_mpi() {
  if (mpi_has_started()) {
    fail(
        "MPI has been started before. A process can join the world only once.\n"
        "A program that starts MPI itself calls adopt, from "
        "<lockstep/collectives/mpi_adapter.hpp>.");
  }
  const std::optional<std::string> failure = error_if_alone();
  // Debian's Open MPI would abort, and advise building SLURM or itself anew.
  if (failure && srun_keeps_ranks_apart()) throw InputError(*failure);
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  if (provided < MPI_THREAD_MULTIPLE) {
    fail("this MPI lacks MPI_THREAD_MULTIPLE, which the watchdog needs.\nUse a build that has it.");
  }
  if (failure && ranks_in(MPI_COMM_WORLD) == 1) {
    check_mpi(MPI_Finalize(), "MPI_Finalize");
    throw InputError(*failure);
  }
}

std::vector<std::string> gather_hosts(MPI_Comm communicator) {
  using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
  Name own{};
  int length = 0;
  check_mpi(MPI_Get_processor_name(own.data(), &length), "MPI_Get_processor_name");
  std::vector<Name> names(static_cast<std::size_t>(ranks_in(communicator)));
  check_mpi(MPI_Allgather(own.data(), sizeof(Name), MPI_CHAR, names.data(), sizeof(Name), MPI_CHAR,
                          communicator),
            "MPI_Allgather");
  std::vector<std::string> hosts;
  hosts.reserve(names.size());
  for (const Name& name : names) hosts.emplace_back(name.data());
  return hosts;
}

/// Calls a function as MPI_Finalize begins, while MPI still works, unless it is destroyed first.
/// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, which the standard offers for this.
class AtFinalize {
 public:
  explicit AtFinalize(std::function<void()> action) : action_(std::move(action)) {
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr),
              "MPI_Comm_create_keyval");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, this), "MPI_Comm_set_attr");
  }
  AtFinalize(const AtFinalize&) = delete;
  AtFinalize& operator=(const AtFinalize&) = delete;
  ~AtFinalize() {
    if (!std::exchange(action_, nullptr)) return;
    // Neither call fails for a valid key.
    static_cast<void>(MPI_Comm_delete_attr(MPI_COMM_SELF, key_));
    static_cast<void>(MPI_Comm_free_keyval(&key_));
  }

 private:
  static int on_delete(MPI_Comm /*self*/, int /*key*/, void* value, void* /*extra*/) {
    try {
      const auto action = std::exchange(static_cast<AtFinalize*>(value)->action_, nullptr);
      if (action) action();
      return MPI_SUCCESS;
    } catch (...) {  // An exception must not pass through MPI's C code.
      return MPI_ERR_OTHER;
    }
  }

  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
};

/// Keeps requests that may outlive their communicator, and completes those of earlier calls. With
/// MPI_Request_free instead, Open MPI would destroy the communicator while it is still matching the
/// message. The list is global, as MPI's own state is.
void keep_until_done(std::initializer_list<MPI_Request> requests) {
  static std::mutex mutex;
  static std::vector<MPI_Request> open;
  const std::scoped_lock lock(mutex);
  open.insert(open.end(), requests);
  for (MPI_Request& request : open) test_request(request);
  std::erase(open, MPI_REQUEST_NULL);
}

/// A rank that destroys an adopted communicator notifies the next rank, which then allows no more
/// lateness. One timeout ends the job for all, so no other rank need know. Nothing here blocks.
class LeaveNotice {
 public:
  LeaveNotice(MPI_Comm communicator, int rank, int ranks)
      : communicator_(communicator), from_(around(rank, -1, ranks)), to_(around(rank, 1, ranks)) {
    check_mpi(MPI_Irecv(nullptr, 0, MPI_BYTE, from_, tag, communicator_, &inbox_), "MPI_Irecv");
  }

  int from() const { return from_; }
  bool has_arrived() const { return inbox_ == MPI_REQUEST_NULL; }
  /// Whether the notice has arrived since the last call.
  bool poll() { return !has_arrived() && test_request(inbox_); }
  /// Sends this rank's notice, as the last call. The receive stays posted, so that no message is
  /// left over for a communicator that is gone.
  void send() {
    MPI_Request sent = MPI_REQUEST_NULL;
    check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, to_, tag, communicator_, &sent), "MPI_Isend");
    keep_until_done({sent, std::exchange(inbox_, MPI_REQUEST_NULL)});
  }

 private:
  /// The watchdog uses tag 0 of the same communicator.
  static constexpr int tag = 1;

  MPI_Comm communicator_;
  int from_;
  int to_;
  MPI_Request inbox_ = MPI_REQUEST_NULL;
};

class MpiJob final : public Job {
 public:
  MpiJob(MPI_Comm parent, Owner owner, std::chrono::milliseconds lateness)
      : owner_(owner), lateness_(lateness), data_(parent), control_(parent) {
    if (owner == Owner::program) {
      leave_notice_.emplace(control_.communicator(), rank_, static_cast<int>(hosts_.size()));
    }
    if (hosts_.size() > 1 && allows_threads_) {
      // A program may free its communicator at any time, and a heartbeat that was then still on its
      // way would reach the next communicator that MPI gives the same id.
      watchdog_.emplace(control_, board_, rank_, hosts_, end_all_processes,
                        /*sends_heartbeats=*/owner == Owner::lockstep);
    }
    monitor_.emplace(std::span(&board_, 1),
                     StallMonitor::Actions{
                         .on_stall = [this](const Failure& stall,
                                            const StatusBoard* /*own*/) { report_stall(stall); },
                         .on_waiting = [this] { extend_waits(); }});
  }

  /// During an exception it frees no communicator, since MPI may wait there for the other ranks.
  ~MpiJob() override {
    if (owner_ == Owner::lockstep || left_) return;
    try {
      std::uncaught_exceptions() > exceptions_ ? disconnect() : leave(board_.timeout());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

  /// Makes this job and its engine stop using MPI when the program calls MPI_Finalize.
  void stop_at_finalize(Engine& engine) {
    at_finalize_.emplace([this, &engine] {
      engine.abandon();
      if (!left_) disconnect();
    });
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }
  Transport& transport() override { return data_; }
  Fabric fabric() const override { return find_fabric(mpi_has_component); }
  SharedMemory& shared_memory() override { return memory_; }
  std::unique_ptr<NativeAllReduce> make_native_all_reduce() override {
    return data_.make_all_reduce();
  }
  bool allows_threads() const override { return allows_threads_; }
  StatusBoard& board() override { return board_; }

  std::chrono::milliseconds lateness() const override { return peer_has_left() ? 0ms : lateness_; }
  bool poll_leave_notice() override { return leave_notice_ && leave_notice_->poll(); }
  void extend_waits() override {
    if (watchdog_) watchdog_->ask_for_extension();
  }

  [[noreturn]] void abort(const Failure& given) override {
    if (left_) end_process(given);
    const Failure failure =
        given.cause == Cause::timeout && peer_has_left() ? report_peer_that_left(given) : given;
    if (!watchdog_) end_all_processes(without_watchdog(failure));
    static_cast<void>(std::fflush(nullptr));
    leave_to_watchdog(failure);
    end_process(failure);
  }

  void leave(std::chrono::milliseconds timeout) override {
    const Deadline deadline(timeout, [this] {
      return fmt::format(
          "{} timed out in {}.\nA rank stopped after the last collective; the work is complete.",
          name(), owner_ == Owner::lockstep ? "MPI_Finalize" : "MPI_Comm_free");
    });
    disconnect();
    if (owner_ == Owner::lockstep) return check_mpi(MPI_Finalize(), "MPI_Finalize");
    memory_.close();
    control_.close();
    data_.close();
  }

 private:
  std::string name() const { return name_of_rank(hosts_, rank_); }

  /// A watchdog ends the job within seconds. This returns if it is itself stuck inside MPI.
  void leave_to_watchdog(const Failure& failure) {
    watchdog_->report_failure(failure);
    board_.outlast_rescue(15s);
  }

  /// It runs on the monitor's thread, which may not be allowed to call MPI.
  [[noreturn]] void report_stall(const Failure& stall) {
    if (watchdog_) leave_to_watchdog(stall);
    if (watchdog_ || !allows_threads_) end_process(without_watchdog(stall));
    end_all_processes(without_watchdog(stall));
  }

  /// The part of leaving that waits for nobody.
  void disconnect() {
    monitor_.reset();
    watchdog_.reset();
    left_ = true;
    if (leave_notice_) leave_notice_->send();
  }

  bool peer_has_left() const { return leave_notice_ && leave_notice_->has_arrived(); }

  Failure report_peer_that_left(const Failure& timeout) const {
    return {Cause::error, timeout.code,
            fmt::format("{}, but {} has let go of the communicator.\n"
                        "If it met an exception, call Communicator::abort where that is caught.",
                        timeout.text, name_of_rank(hosts_, leave_notice_->from()))};
  }

  /// Without a watchdog no other rank can be asked, so the message has only what this one knows.
  Failure without_watchdog(Failure failure) const {
    if (hosts_.size() == 1)
      return diagnose(std::array{Report{true, board_.read(), failure}}, hosts_);
    if (failure.cause == Cause::timeout) {
      failure.text =
          fmt::format("{} {}.\nWith MPI_THREAD_MULTIPLE, this message names the rank at fault.",
                      name(), failure.text);
    } else if (failure.cause != Cause::mismatch) {
      failure.text = fmt::format("{}: {}", name(), failure.text);
    }
    return failure;
  }

  Owner owner_;
  std::chrono::milliseconds lateness_;
  int exceptions_ = std::uncaught_exceptions();
  bool allows_threads_ = mpi_allows_threads();
  MpiTransport data_;
  MpiTransport control_;
  int rank_ = rank_in(data_.communicator());
  std::vector<std::string> hosts_ = gather_hosts(data_.communicator());
  MpiMemory memory_{data_.communicator(), Topology(hosts_), rank_};
  StatusBoard board_;
  std::optional<Watchdog> watchdog_;
  std::optional<StallMonitor> monitor_;
  /// Only a job on a program's own communicator has these two.
  std::optional<LeaveNotice> leave_notice_;
  std::optional<AtFinalize> at_finalize_;
  bool left_ = false;
};

Communicator join_ranks(MPI_Comm parent, Owner owner, std::chrono::milliseconds lateness = {}) {
  auto owned = std::make_unique<MpiJob>(parent, owner, lateness);
  MpiJob& job = *owned;
  auto engine = std::make_unique<Communicator::Impl>(std::move(owned));
  if (owner == Owner::program) job.stop_at_finalize(*engine);
  return Communicator(std::move(engine));
}

}  // namespace

Communicator join_world(std::chrono::milliseconds timeout) {
  const std::chrono::milliseconds limit =
      std::clamp<std::chrono::milliseconds>(timeout, Deadline::shortest, std::chrono::years(1)) +
      extra_start_time();
  if (!mpi_has_started()) prepare_mpi();
  const Deadline deadline(limit, [limit] { return describe_failed_start(limit); });
  start_mpi();
  listen_to_launcher();
  Communicator world = join_ranks(MPI_COMM_WORLD, Owner::lockstep);
  world.configure({.timeout = timeout});
  return world;
}

}  // namespace collectives

Communicator Communicator::world() {
  return collectives::join_world(CommunicatorOptions{}.timeout);
}

Communicator adopt(MPI_Comm ranks, std::chrono::milliseconds lateness) {
  int ended = 0;
  collectives::check_mpi(MPI_Finalized(&ended), "MPI_Finalized");
  if (!collectives::mpi_has_started() || ended != 0) {
    fail("adopt needs a running MPI. Call it between MPI_Init and MPI_Finalize.");
  }
  if (ranks == MPI_COMM_NULL)
    fail("adopt was given MPI_COMM_NULL. Call it only on a group's members.");
  int between_groups = 0;
  collectives::check_mpi(MPI_Comm_test_inter(ranks, &between_groups), "MPI_Comm_test_inter");
  if (between_groups != 0) fail("adopt was given an intercommunicator. Merge its groups first.");
  const collectives::Deadline deadline(std::max(CommunicatorOptions{}.timeout, lateness), [] {
    return "timed out in adopt.\nAll ranks of the communicator must call it.";
  });
  return collectives::join_ranks(ranks, collectives::Owner::program, lateness);
}

}  // namespace lockstep
