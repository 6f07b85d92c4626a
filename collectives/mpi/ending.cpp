#include "collectives/mpi/ending.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <dlfcn.h>
#include <mpi.h>

#include "collectives/verdict.hpp"

namespace lockstep::collectives {

void end_process(const Complaint& complaint) {
  announce(complaint);
  std::_Exit(static_cast<int>(complaint.code));
}

void end_all_processes(const Complaint& complaint) {
  announce(complaint);
  // Open MPI 4 would bury our message under a banner. Setting this parameter from the start would
  // also hide its explanations of real faults.
  if (void* quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(quiet) = true;
  // Open MPI 5 has no such parameter. Its MPI_Abort prints the banner, and then calls this.
  if (void* abort = dlsym(RTLD_DEFAULT, "ompi_mpi_abort"); OMPI_MAJOR_VERSION == 5 && abort) {
    reinterpret_cast<decltype(&MPI_Abort)>(abort)(MPI_COMM_WORLD, static_cast<int>(complaint.code));
  }
  static_cast<void>(MPI_Abort(MPI_COMM_WORLD, static_cast<int>(complaint.code)));
  std::_Exit(static_cast<int>(complaint.code));
}

Fuse::Fuse(std::chrono::milliseconds timeout, std::string message)
    : thread_([timeout, text = std::move(message), defused = defuse_.get_future()] {
        // However short the timeout, MPI needs a moment. A longer time would overflow the clock.
        const auto bounded = std::clamp<std::chrono::milliseconds>(timeout, std::chrono::seconds(5),
                                                                   std::chrono::years(1));
        if (defused.wait_for(bounded) == std::future_status::timeout) {
          end_process({Cause::timeout, ExitCode::failed, text});
        }
      }) {}

}  // namespace lockstep::collectives
