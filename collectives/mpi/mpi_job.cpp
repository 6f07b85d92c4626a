// Ranks as MPI processes: all that mpirun or srun launched, or those of a program's communicator.
#include "collectives/mpi/mpi_job.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <optional>
#include <thread>

#include <mpi.h>

#include <lockstep/collectives/mpi_adapter.hpp>

#include "collectives/engine.hpp"
#include "collectives/mpi/ending.hpp"
#include "collectives/mpi/guest.hpp"
#include "collectives/mpi/launch.hpp"
#include "collectives/mpi/mpi_memory.hpp"
#include "collectives/mpi/mpi_transport.hpp"
#include "collectives/stall_monitor.hpp"
#include "collectives/verdict.hpp"
#include "collectives/watchdog.hpp"
#include "core/fail.hpp"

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
  const std::optional<std::string> complaint = complaint_if_alone();
  // Debian's Open MPI would abort, and advise building SLURM or itself anew.
  if (complaint && srun_keeps_ranks_apart()) throw InputError(*complaint);
  prepare_mpi();
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  if (provided < MPI_THREAD_MULTIPLE) {
    fail("this MPI lacks MPI_THREAD_MULTIPLE, which the watchdog needs.\nUse a build that has it.");
  }
  if (complaint && ranks_in(MPI_COMM_WORLD) == 1) {
    check_mpi(MPI_Finalize(), "MPI_Finalize");
    throw InputError(*complaint);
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

class MpiJob final : public Job {
 public:
  MpiJob(MPI_Comm parent, Owner owner, std::chrono::milliseconds lateness)
      : owner_(owner), lateness_(lateness), data_(parent), notes_(parent) {
    if (owner == Owner::program) {
      farewell_.emplace(notes_.communicator(), rank_, static_cast<int>(hosts_.size()));
    }
    if (hosts_.size() > 1 && allows_threads_) {
      watchdog_.emplace(notes_, board_, rank_, hosts_, end_all_processes);
    }
    monitor_.emplace(
        std::span(&board_, 1),
        StallMonitor::Actions{.on_stall = [this](const Complaint& stall) { report_stall(stall); },
                              .on_blocked_output =
                                  [this] {
                                    if (watchdog_) watchdog_->ask_for_extension();
                                  }});
  }

  /// On an exception it frees no communicator, since an MPI may wait there for the other ranks.
  ~MpiJob() override {
    if (owner_ == Owner::lockstep || left_) return;
    try {
      std::uncaught_exceptions() > exceptions_ ? depart() : leave(board_.timeout());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

  /// Keeps this job and its engine away from MPI, once the program ends that.
  void yield_to_finalize(Engine& engine) {
    at_finalize_.emplace([this, &engine] {
      engine.abandon();
      if (!left_) depart();
    });
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }
  Transport& transport() override { return data_; }
  SharedMemory& shared_memory() override { return memory_; }
  std::unique_ptr<LibrarySum> make_library_sum() override { return data_.make_sum(); }
  bool allows_threads() const override { return allows_threads_; }
  StatusBoard& board() override { return board_; }

  std::chrono::milliseconds lateness() const override { return is_deserted() ? 0ms : lateness_; }
  bool hears_farewell() override { return farewell_ && farewell_->comes(); }

  [[noreturn]] void abort(const Complaint& given) override {
    if (left_) end_process(given);
    const Complaint complaint =
        given.cause == Cause::timeout && is_deserted() ? deserted(given) : given;
    if (!watchdog_) end_all_processes(in_own_name(complaint));
    static_cast<void>(std::fflush(nullptr));
    watchdog_->complain(complaint);
    // A watchdog ends the job within seconds, unless it is itself stuck inside MPI.
    std::this_thread::sleep_for(15s);
    end_process(complaint);
  }

  void leave(std::chrono::milliseconds timeout) override {
    const Fuse fuse(timeout, [this] {
      return fmt::format(
          "{} timed out in {}.\nA rank stopped after the last collective; the work is complete.",
          name(), owner_ == Owner::lockstep ? "MPI_Finalize" : "MPI_Comm_free");
    });
    depart();
    if (owner_ == Owner::lockstep) return check_mpi(MPI_Finalize(), "MPI_Finalize");
    memory_.close();
    notes_.close();
    data_.close();
  }

 private:
  std::string name() const { return name_of(rank_); }
  std::string name_of(int rank) const {
    return fmt::format("rank {} on {}", rank, hosts_[static_cast<std::size_t>(rank)]);
  }

  /// It runs on the monitor's thread, which may not be allowed to call MPI.
  void report_stall(const Complaint& stall) {
    if (watchdog_) return watchdog_->complain(stall);
    if (!allows_threads_) end_process(in_own_name(stall));
    end_all_processes(in_own_name(stall));
  }

  /// The part of leaving that waits for nobody.
  void depart() {
    monitor_.reset();
    watchdog_.reset();
    left_ = true;
    if (farewell_) farewell_->bid();
  }

  bool is_deserted() const { return farewell_ && farewell_->has_come(); }

  Complaint deserted(const Complaint& timeout) const {
    return {Cause::error, timeout.code,
            fmt::format("{}, but {} has let go of the communicator.\n"
                        "If it met an exception, call Communicator::abort where that is caught.",
                        timeout.text, name_of(farewell_->from()))};
  }

  /// Without a watchdog nobody can be asked, so a rank says what it knows itself.
  Complaint in_own_name(Complaint complaint) const {
    if (hosts_.size() == 1)
      return verdict(std::array{Report{true, board_.read(), complaint}}, hosts_);
    if (complaint.cause == Cause::timeout) {
      complaint.text =
          fmt::format("{} {}.\nWith MPI_THREAD_MULTIPLE, this message names the rank at fault.",
                      name(), complaint.text);
    } else if (complaint.cause != Cause::mismatch) {
      complaint.text = fmt::format("{}: {}", name(), complaint.text);
    }
    return complaint;
  }

  Owner owner_;
  std::chrono::milliseconds lateness_;
  int exceptions_ = std::uncaught_exceptions();
  bool allows_threads_ = mpi_allows_threads();
  MpiTransport data_;
  MpiTransport notes_;
  int rank_ = rank_in(data_.communicator());
  std::vector<std::string> hosts_ = gather_hosts(data_.communicator());
  MpiMemory memory_{data_.communicator(), Topology(hosts_), rank_};
  StatusBoard board_;
  std::optional<Watchdog> watchdog_;
  std::optional<StallMonitor> monitor_;
  /// These two are for a program's communicator.
  std::optional<Farewell> farewell_;
  std::optional<AtFinalize> at_finalize_;
  bool left_ = false;
};

Communicator join(MPI_Comm parent, Owner owner, std::chrono::milliseconds lateness = {}) {
  auto owned = std::make_unique<MpiJob>(parent, owner, lateness);
  MpiJob& job = *owned;
  auto engine = std::make_unique<Communicator::Impl>(std::move(owned));
  if (owner == Owner::program) job.yield_to_finalize(*engine);
  return Communicator(std::move(engine));
}

}  // namespace

Communicator join_world(std::chrono::milliseconds timeout) {
  const std::chrono::milliseconds limit =
      std::clamp<std::chrono::milliseconds>(timeout, Fuse::shortest, std::chrono::years(1)) +
      stagger_of_start();
  const Fuse fuse(limit, [limit] { return describe_failed_start(limit); });
  start_mpi();
  Communicator world = join(MPI_COMM_WORLD, Owner::lockstep);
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
  const collectives::Fuse fuse(std::max(CommunicatorOptions{}.timeout, lateness), [] {
    return "timed out in adopt.\nAll ranks of the communicator must call it.";
  });
  return collectives::join(ranks, collectives::Owner::program, lateness);
}

}  // namespace lockstep
