// How data moves between MPI processes: in point-to-point messages, and in a host's shared memory.
#pragma once

#include <cstdint>
#include <string_view>

#include <mpi.h>

#include "collectives/job.hpp"
#include "collectives/schedule.hpp"

namespace lockstep::collectives {

/// Throws MPI's error string unless `code`, which `function` returned, means success.
void check_mpi(int code, std::string_view function);
/// Advances a request with MPI_Test, and says whether it has ended.
bool test_request(MPI_Request& request);

/// Moves bytes with MPI's point-to-point calls.
class MpiTransport final : public Transport {
 public:
  /// Works on a duplicate of `parent`, so that its messages match nobody else's receives. All ranks
  /// of `parent` construct one together.
  explicit MpiTransport(MPI_Comm parent);

  std::string_view name() const override { return "MPI"; }
  std::unique_ptr<Transfer> make_transfer() override;
  bool reaches_gpus() const override;
  void expect_gpu_memory() override;
  void progress() override;

  MPI_Comm communicator() const { return communicator_; }
  /// MPI's own all-reduce among the same ranks.
  std::unique_ptr<NativeAllReduce> make_all_reduce() const;
  /// Frees the duplicate. That is a collective call, which a destructor must not make.
  void close();

 private:
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::uint64_t tags_ = 0;
};

/// Shared memory from MPI's windows.
class MpiMemory final : public SharedMemory {
 public:
  /// All ranks of `parent` construct one together.
  MpiMemory(MPI_Comm parent, const Topology& topology, int rank);

  std::size_t room() const override;
  Buffer map(std::size_t bytes, std::chrono::milliseconds timeout) override;
  bool commit(std::span<std::byte> part) override;
  /// Frees the host's communicator, but no mapping. It is a collective, so no destructor may call
  /// it.
  void close();

 private:
  /// The ranks of this host, or null if MPI sees several machines behind its name.
  MPI_Comm host_ = MPI_COMM_NULL;
  int local_rank_;
  int local_ranks_;
};

}  // namespace lockstep::collectives
