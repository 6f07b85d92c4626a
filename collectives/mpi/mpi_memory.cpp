#include "collectives/mpi/mpi_memory.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "collectives/mpi/ending.hpp"
#include "collectives/mpi/mpi_transport.hpp"

namespace lockstep::collectives {
namespace {

/// Open MPI's own messages within a host touch up to this much for each rank, in time.
constexpr std::size_t kept_for_messages = 4 << 20;

/// A second mapping of the same pages, from the first whole page on. Freeing a window is a
/// collective that blocks, but this mapping outlives the window, and is this rank's own to free.
Buffer map_again(void* window, std::size_t bytes, std::size_t page) {
  std::size_t space = bytes + page;
  void* data = mremap(std::align(page, bytes, window, space), 0, bytes, MREMAP_MAYMOVE);
  if (data == MAP_FAILED) return {};
  return {static_cast<std::byte*>(data), bytes,
          [bytes](std::byte* block) { munmap(block, bytes); }};
}

}  // namespace

MpiMemory::MpiMemory(MPI_Comm parent, const Topology& topology, int rank)
    : place_(topology.place_of(rank)), places_(topology.ranks_on(topology.host_of(rank))) {
  if (!topology.has_neighbours()) return;
  MPI_Comm namesakes = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(parent, topology.host_of(rank), rank, &namesakes), "MPI_Comm_split");
  check_mpi(MPI_Comm_split_type(namesakes, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host_),
            "MPI_Comm_split_type");
  check_mpi(MPI_Comm_free(&namesakes), "MPI_Comm_free");
  int sharers = 0;
  check_mpi(MPI_Comm_size(host_, &sharers), "MPI_Comm_size");
  if (sharers != places_) close();
}

/// It must be asked first: without room, Open MPI fails on one rank and hangs on the others.
std::size_t MpiMemory::room() const {
  const char* folder =
      std::getenv("OMPI_MCA_osc_sm_backing_directory");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr) folder = "/dev/shm";
  struct statvfs space {};
  if (access(folder, W_OK) != 0 || statvfs(folder, &space) != 0) return 0;
  // Open MPI wants a twentieth more than it takes.
  const std::size_t usable = space.f_bavail * space.f_frsize / 16 * 15;
  return usable - std::min(usable, static_cast<std::size_t>(places_) * kept_for_messages);
}

Buffer MpiMemory::map(std::size_t bytes, std::chrono::milliseconds timeout) {
  if (host_ == MPI_COMM_NULL) return {};
  const Fuse fuse(timeout, [] {
    return "timed out while MPI was allocating shared memory.\n"
           "Check that it has room for the window, or use --collective ring.";
  });
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto size = static_cast<MPI_Aint>(place_ == 0 ? bytes + page : 0);
  void* base = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  if (MPI_Win_allocate_shared(size, 1, MPI_INFO_NULL, host_, &base, &window) != MPI_SUCCESS)
    return {};
  int unit = 0;
  check_mpi(MPI_Win_shared_query(window, 0, &size, &unit, &base), "MPI_Win_shared_query");
  Buffer memory = map_again(base, bytes, page);
  check_mpi(MPI_Win_free(&window), "MPI_Win_free");
  return memory;
}

/// The kernel writes the zeros, since it gets an error where this process would get SIGBUS.
bool MpiMemory::commit(std::span<std::byte> part) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> zeros(std::fopen("/dev/zero", "rbe"),
                                                              std::fclose);
  while (zeros && !part.empty()) {
    const ssize_t written = read(fileno(zeros.get()), part.data(), part.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) break;
    part = part.subspan(static_cast<std::size_t>(written));
  }
  return part.empty();
}

void MpiMemory::close() {
  if (host_ != MPI_COMM_NULL) check_mpi(MPI_Comm_free(&host_), "MPI_Comm_free");
}

}  // namespace lockstep::collectives
