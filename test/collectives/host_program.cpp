// A program that uses MPI itself, and lends Lockstep its even and its odd ranks:
// host_program single|multiple [stall]
#include <chrono>
#include <cstdio>
#include <exception>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/collectives/mpi_adapter.hpp>

#include "collectives/mpi/mpi_transport.hpp"
#include "collectives/trials.hpp"

namespace {

using namespace lockstep;
using namespace std::chrono_literals;
using collectives::check_mpi;

/// Returns memory that outlives its communicator, and holds the number of ranks.
Buffer borrow(MPI_Comm half, bool stall) {
  Communicator ranks = adopt(half, /*lateness=*/0ms);
  try {
    if (stall) {
      ranks.configure({.timeout = 300ms});
      if (ranks.rank() == 1) std::this_thread::sleep_for(1h);
      ranks.barrier();
    }
    test::run_trial(ranks, Collective::automatic, 1, 20);
    test::run_trial(ranks, Collective::mpi, 2, 20);
    ranks.configure({});
    Buffer memory = ranks.allocate(sizeof(int));
    *memory.as<int>() = 1;
    ranks.all_reduce(std::span(memory.as<int>(), 1));
    ranks.finalize();
    return memory;
  } catch (const std::exception& error) {
    ranks.abort(ExitCode::failed, error.what());
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  const int wanted = arguments.at(1) == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
  int level = 0;
  check_mpi(MPI_Init_thread(&argc, &argv, wanted, &level), "MPI_Init_thread");
  int rank = 0;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
  MPI_Comm half = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half), "MPI_Comm_split");

  // It would catch any message that Lockstep sent on the program's own communicator.
  MPI_Request trap = MPI_REQUEST_NULL;
  check_mpi(MPI_Irecv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &trap), "MPI_Irecv");
  const Buffer first = borrow(half, arguments.size() > 2);
  const Buffer second = borrow(half, false);
  int caught = 0;
  check_mpi(MPI_Test(&trap, &caught, MPI_STATUS_IGNORE), "MPI_Test");
  if (caught != 0) return 1;
  check_mpi(MPI_Cancel(&trap), "MPI_Cancel");
  check_mpi(MPI_Wait(&trap, MPI_STATUS_IGNORE), "MPI_Wait");

  int total = *first.as<int>();
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD),
            "MPI_Allreduce");
  check_mpi(MPI_Finalize(), "MPI_Finalize");
  if (rank == 0) std::printf("%d %d\n", total, *second.as<int>());
}
