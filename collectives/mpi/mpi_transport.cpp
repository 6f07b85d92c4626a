#include "collectives/mpi/mpi_transport.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "collectives/mpi/launch.hpp"
#include "core/blocking_call.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

/// It is global, since a call of MPI may advance the messages of any communicator.
std::atomic<bool> moves_gpu_memory = false;

/// Makes a call of MPI that waits for no rank. It may still wait for a GPU, to copy a message.
template <auto function, class... Arguments>
void call_mpi(Arguments... arguments) {
  static constexpr auto name = function_name<function>();
  const int code = moves_gpu_memory ? watched<function>(arguments...) : function(arguments...);
  if (code != MPI_SUCCESS) check_mpi(code, name.data());
}

/// Segments are far shorter than MPI's limit of 2^31 bytes, however long the collective.
class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(MPI_Comm communicator, std::uint64_t tags)
      : communicator_(communicator), tags_(tags) {}

  /// Cancels a receive, whose memory is about to be freed. A destructor cannot report a failure.
  ~MpiTransfer() override {
    if (request_ == MPI_REQUEST_NULL) return;
    if (int ended = 0; MPI_Finalized(&ended) != MPI_SUCCESS || ended != 0) return;
    if (receiving_) static_cast<void>(MPI_Cancel(&request_));
    static_cast<void>(MPI_Request_free(&request_));
  }

  void send(int to, std::uint64_t tag, std::span<const std::byte> bytes) override {
    receiving_ = false;
    call_mpi<MPI_Isend>(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, mpi_tag(tag),
                        communicator_, &request_);
  }

  void receive(int from, std::uint64_t tag, std::span<std::byte> bytes) override {
    receiving_ = true;
    call_mpi<MPI_Irecv>(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                        from == anyone ? MPI_ANY_SOURCE : from, mpi_tag(tag), communicator_,
                        &request_);
  }

  bool done() override { return test_request(request_); }

 private:
  /// Sequence numbers wrap round within MPI's tags, but skip 0, which is the heartbeat's.
  int mpi_tag(std::uint64_t tag) const {
    return tag == 0 ? 0 : static_cast<int>(1 + (tag - 1) % (tags_ - 1));
  }

  MPI_Comm communicator_;
  std::uint64_t tags_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool receiving_ = false;
};

class MpiNativeAllReduce final : public NativeAllReduce {
 public:
  explicit MpiNativeAllReduce(MPI_Comm communicator) : communicator_(communicator) {}

  void start(Elements elements) override {
    call_mpi<MPI_Iallreduce>(MPI_IN_PLACE, elements.data, static_cast<int>(elements.count),
                             type_for_sums(elements.dtype), MPI_SUM, communicator_, &request_);
  }

  bool done() override { return test_request(request_); }

 private:
  /// Unsigned sums wrap, and have the bits of signed ones.
  static MPI_Datatype type_for_sums(DType dtype) {
    if (is_floating(dtype)) return dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
    return size_of(dtype) == 4 ? MPI_UINT32_T : MPI_UINT64_T;
  }

  MPI_Comm communicator_;
  /// MPI cannot cancel a collective. One that is abandoned ends with the job.
  MPI_Request request_ = MPI_REQUEST_NULL;
};

/// Open MPI's own messages within a host come to use this much shared memory for each rank.
constexpr std::size_t kept_for_messages = 4 << 20;

/// Maps a window's pages again, from the first whole page on. Freeing a window is a blocking
/// collective, but this mapping outlives the window, and a rank can free it by itself.
Buffer map_again(void* window, std::size_t bytes, std::size_t page) {
  std::size_t space = bytes + page;
  void* data = mremap(std::align(page, bytes, window, space), 0, bytes, MREMAP_MAYMOVE);
  if (data == MAP_FAILED) return {};
  return {static_cast<std::byte*>(data), bytes,
          [bytes](std::byte* block) { munmap(block, bytes); }};
}

}  // namespace

void check_mpi(int code, std::string_view function) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  if (MPI_Error_string(code, words.data(), &length) != MPI_SUCCESS) {
    fail("{} failed with code {}.", function, code);
  }
  fail("{} failed: {}.", function, words.data());
}

bool test_request(MPI_Request& request) {
  int ended = 0;
  call_mpi<MPI_Test>(&request, &ended, MPI_STATUS_IGNORE);
  return ended != 0;
}

MpiTransport::MpiTransport(MPI_Comm parent) {
  check_mpi(MPI_Comm_dup(parent, &communicator_), "MPI_Comm_dup");
  check_mpi(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  int* highest_tag = nullptr;
  int found = 0;
  check_mpi(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest_tag, &found),
            "MPI_Comm_get_attr");
  if (found == 0) fail("this MPI does not say how many tags it has, as the standard requires.");
  tags_ = static_cast<std::uint64_t>(*highest_tag) + 1;
}

std::unique_ptr<Transfer> MpiTransport::make_transfer() {
  return std::make_unique<MpiTransfer>(communicator_, tags_);
}

std::unique_ptr<NativeAllReduce> MpiTransport::make_all_reduce() const {
  return std::make_unique<MpiNativeAllReduce>(communicator_);
}

void MpiTransport::close() {
  check_mpi(MPI_Comm_free(&communicator_), "MPI_Comm_free");
}

bool MpiTransport::reaches_gpus() const {
  // This function is an extension, which a build of Open MPI may lack.
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  // Open MPI 4 answers for how it was built, even if this parameter has turned the support off.
  const auto* enabled = static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
  return query != nullptr && query() == 1 && (enabled == nullptr || *enabled);
}

void MpiTransport::expect_gpu_memory() {
  moves_gpu_memory = true;
}

void MpiTransport::progress() {
  int found = 0;
  call_mpi<MPI_Iprobe>(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &found, MPI_STATUS_IGNORE);
}

MpiMemory::MpiMemory(MPI_Comm parent, const Topology& topology, int rank)
    : local_rank_(topology.local_rank_of(rank)),
      local_ranks_(topology.ranks_on(topology.host_of(rank))) {
  if (!topology.has_shared_host()) return;
  MPI_Comm same_name = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(parent, topology.host_of(rank), rank, &same_name), "MPI_Comm_split");
  check_mpi(MPI_Comm_split_type(same_name, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host_),
            "MPI_Comm_split_type");
  check_mpi(MPI_Comm_free(&same_name), "MPI_Comm_free");
  int sharers = 0;
  check_mpi(MPI_Comm_size(host_, &sharers), "MPI_Comm_size");
  if (sharers != local_ranks_) close();
}

/// Call it before `map`: without room, Open MPI fails on one rank and hangs on the others.
std::size_t MpiMemory::room() const {
  const char* folder =
      std::getenv("OMPI_MCA_osc_sm_backing_directory");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr) folder = "/dev/shm";
  struct statvfs space {};
  if (access(folder, W_OK) != 0 || statvfs(folder, &space) != 0) return 0;
  // Open MPI wants a twentieth more than it takes.
  const std::size_t usable = space.f_bavail * space.f_frsize / 16 * 15;
  return usable - std::min(usable, static_cast<std::size_t>(local_ranks_) * kept_for_messages);
}

Buffer MpiMemory::map(std::size_t bytes, std::chrono::milliseconds timeout) {
  if (host_ == MPI_COMM_NULL) return {};
  const Deadline deadline(timeout, [] {
    return "timed out while MPI was allocating shared memory.\n"
           "Check that it has room for the window, or use `CommunicatorOptions::collective = "
           "Collective::ring`.";
  });
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto size = static_cast<MPI_Aint>(local_rank_ == 0 ? bytes + page : 0);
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

/// Reads /dev/zero into the pages, since a system call gets an error where a store gets SIGBUS.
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
