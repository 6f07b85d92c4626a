#include "collectives/mpi/guest.hpp"

#include <initializer_list>
#include <mutex>
#include <utility>
#include <vector>

#include "collectives/mpi/mpi_transport.hpp"

namespace lockstep::collectives {
namespace {

constexpr int farewell_tag = 1;

/// Takes over requests that may outlast their communicator, and ends those of earlier calls that
/// are done. MPI_Request_free would do, but Open MPI then destroys the communicator while it is
/// still matching the message. Like MPI's own state, the list is the process's.
void see_out(std::initializer_list<MPI_Request> requests) {
  static std::mutex mutex;
  static std::vector<MPI_Request> open;
  const std::scoped_lock lock(mutex);
  open.insert(open.end(), requests);
  for (MPI_Request& request : open) {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  }
  std::erase(open, MPI_REQUEST_NULL);
}

}  // namespace

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, which the standard offers for this.
AtFinalize::AtFinalize(std::function<void()> action) : action_(std::move(action)) {
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr),
            "MPI_Comm_create_keyval");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, this), "MPI_Comm_set_attr");
}

AtFinalize::~AtFinalize() {
  if (!std::exchange(action_, nullptr)) return;
  // Neither fails for a valid key.
  static_cast<void>(MPI_Comm_delete_attr(MPI_COMM_SELF, key_));
  static_cast<void>(MPI_Comm_free_keyval(&key_));
}

int AtFinalize::on_delete(MPI_Comm /*self*/, int /*key*/, void* value, void* /*extra*/) {
  try {
    if (const auto action = std::exchange(static_cast<AtFinalize*>(value)->action_, nullptr)) {
      action();
    }
    return MPI_SUCCESS;
  } catch (...) {  // It must not pass through MPI's C.
    return MPI_ERR_OTHER;
  }
}

Farewell::Farewell(MPI_Comm communicator, int rank, int ranks)
    : communicator_(communicator), from_((rank + ranks - 1) % ranks), to_((rank + 1) % ranks) {
  check_mpi(MPI_Irecv(nullptr, 0, MPI_BYTE, from_, farewell_tag, communicator_, &inbox_),
            "MPI_Irecv");
}

bool Farewell::comes() {
  if (has_come()) return false;
  int came = 0;
  check_mpi(MPI_Test(&inbox_, &came, MPI_STATUS_IGNORE), "MPI_Test");
  return came != 0;
}

// The receive stays posted, so that no message is left over for a communicator that is gone.
void Farewell::bid() {
  MPI_Request sent = MPI_REQUEST_NULL;
  check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, to_, farewell_tag, communicator_, &sent), "MPI_Isend");
  see_out({sent, std::exchange(inbox_, MPI_REQUEST_NULL)});
}

}  // namespace lockstep::collectives
