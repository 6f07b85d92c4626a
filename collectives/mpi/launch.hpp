// How MPI processes start and end under mpirun or srun, above all when either goes wrong.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>

#include "collectives/failure.hpp"

namespace lockstep::collectives {

/// If the environment says that a launcher started several processes, returns the error for one
/// that MPI then finds to be alone. Call it before MPI starts, which changes the environment.
std::optional<std::string> error_if_alone();

/// Sets the defaults of MPI and NCCL in the environment, so it must come before any thread that may
/// read that. The user's own settings win.
void prepare_mpi();

/// Whether srun has started this process without PMIx or PMI-2, which MPI needs to find its peers.
bool srun_keeps_ranks_apart();

/// How much longer than the timeout this rank waits for MPI to start. Ranks cannot agree on a
/// message yet, so the lowest gives up first, and the launcher ends the others before they print.
std::chrono::seconds extra_start_time();

/// The message of a rank for which MPI has not started in time.
std::string describe_failed_start(std::chrono::milliseconds timeout);

/// Ends the mpirun, or mpirun's daemon, that started this process, unless it ends within `grace`.
/// Cut off from another host, either would wait a quarter of an hour for TCP to give up. The call
/// returns at once, and does nothing under other launchers than Open MPI's.
void end_launcher_after(std::chrono::milliseconds grace);

/// Makes `take_launcher_warning` work, unless the program handles SIGCONT itself.
void listen_to_launcher();
/// Whether Open MPI's launcher has sent SIGCONT since the last call. When a rank dies, that is the
/// survivors' only warning. SIGTERM follows after a second, and SIGKILL after another.
bool take_launcher_warning();
/// Turns Open MPI's banners off, as the warning does, or on again. A banner about the dead rank
/// would block its thread inside MPI until the launcher wakes.
void silence_mpi(bool silent);
/// Cuts those two pauses short. Open MPI 4 sleeps through each until one of its children ends.
void wake_launcher();

/// Prints the failure, and ends the whole job with MPI_Abort.
[[noreturn]] void end_all_processes(const Failure& failure);

/// Limits an MPI call that cannot be polled: it ends the process unless it is destroyed in time.
class Deadline {
 public:
  /// However short the timeout, MPI needs a moment.
  static constexpr std::chrono::milliseconds shortest = std::chrono::seconds(5);

  Deadline(std::chrono::milliseconds timeout, std::function<std::string()> message);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline() { cancel_.set_value(); }

 private:
  std::promise<void> cancel_;
  std::jthread thread_;
};

}  // namespace lockstep::collectives
