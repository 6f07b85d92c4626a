#pragma once

#include <mpi.h>

#include "collectives/job.hpp"
#include "collectives/topology.hpp"

namespace lockstep::collectives {

/// Shared memory from MPI's windows.
class MpiMemory final : public SharedMemory {
 public:
  /// All ranks of `parent` construct one together.
  MpiMemory(MPI_Comm parent, const Topology& topology, int rank);

  std::size_t room() const override;
  Buffer map(std::size_t bytes, std::chrono::milliseconds timeout) override;
  bool commit(std::span<std::byte> part) override;
  /// A collective call, which a destructor must not make. Mappings stay.
  void close();

 private:
  /// The ranks of this host, or null if MPI sees several machines behind its name.
  MPI_Comm host_ = MPI_COMM_NULL;
  int place_;
  int places_;
};

}  // namespace lockstep::collectives
