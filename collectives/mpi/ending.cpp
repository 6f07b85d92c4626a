#include "collectives/mpi/ending.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <dlfcn.h>
#include <mpi.h>

#include "collectives/verdict.hpp"

namespace lockstep::collectives {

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

Fuse::Fuse(std::chrono::milliseconds timeout, std::function<std::string()> message)
    : thread_([timeout, text = std::move(message), defused = defuse_.get_future()] {
        // Counting ticks leaves out the time in which the job was suspended.
        constexpr std::chrono::milliseconds tick(250);
        for (auto left = std::max(timeout, shortest); left.count() > 0; left -= tick) {
          if (defused.wait_for(tick) == std::future_status::ready) return;
        }
        end_process({Cause::timeout, ExitCode::failed, text()});
      }) {}

}  // namespace lockstep::collectives
