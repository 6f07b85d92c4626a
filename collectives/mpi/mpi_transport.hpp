#pragma once

#include <cstdint>
#include <string_view>

#include <mpi.h>

#include "collectives/job.hpp"
#include "collectives/transport.hpp"

namespace lockstep::collectives {

/// Throws MPI's own words unless `code`, which `function` returned, means success.
void check_mpi(int code, std::string_view function);

/// Moves bytes with MPI's point-to-point calls.
class MpiTransport final : public Transport {
 public:
  /// Works on a duplicate of `parent`, so that its messages meet nobody else's. All ranks of
  /// `parent` construct one together.
  explicit MpiTransport(MPI_Comm parent);

  std::string_view name() const override { return "MPI"; }
  std::unique_ptr<Transfer> make_transfer() override;
  bool reaches_gpus() const override;
  void progress() override;

  MPI_Comm communicator() const { return communicator_; }
  /// MPI's own all-reduce among the same ranks.
  std::unique_ptr<LibrarySum> make_sum() const;
  /// Frees the duplicate. That is a collective call, which a destructor must not make.
  void close();

 private:
  MPI_Comm communicator_ = MPI_COMM_NULL;
  std::uint64_t tags_ = 0;
};

}  // namespace lockstep::collectives
