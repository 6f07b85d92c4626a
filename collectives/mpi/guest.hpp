// What Lockstep needs as a guest, in a program that starts and ends MPI itself.
#pragma once

#include <functional>

#include <mpi.h>

namespace lockstep::collectives {

/// Calls a function as MPI_Finalize begins, while MPI still works, unless it is destroyed first.
class AtFinalize {
 public:
  explicit AtFinalize(std::function<void()> action);
  ~AtFinalize();
  AtFinalize(const AtFinalize&) = delete;
  AtFinalize& operator=(const AtFinalize&) = delete;

 private:
  static int on_delete(MPI_Comm self, int key, void* value, void* extra);

  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
};

/// A rank that lets go of a communicator tells the next, which then stops expecting it. One that
/// times out ends the job for all, so nobody else need know. Nothing here waits.
class Farewell {
 public:
  /// It uses tag 1 of the communicator.
  Farewell(MPI_Comm communicator, int rank, int ranks);

  /// The rank that this one hears from.
  int from() const { return from_; }
  bool has_come() const { return inbox_ == MPI_REQUEST_NULL; }
  /// Whether it has come since this was last asked.
  bool comes();
  /// Sends this rank's. It is the last call.
  void bid();

 private:
  MPI_Comm communicator_;
  int from_;
  int to_;
  MPI_Request inbox_ = MPI_REQUEST_NULL;
};

}  // namespace lockstep::collectives
