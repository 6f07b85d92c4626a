#include "collectives/mpi/mpi_transport.hpp"

#include <array>

#include <dlfcn.h>

#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

/// Segments are far shorter than MPI's limit of 2^31 bytes, however long the collective.
class MpiTransfer final : public Transfer {
 public:
  MpiTransfer(MPI_Comm communicator, std::uint64_t tags)
      : communicator_(communicator), tags_(tags) {}

  /// Withdraws a receive, whose memory is about to go. There is nobody to tell if that fails.
  ~MpiTransfer() override {
    if (request_ == MPI_REQUEST_NULL) return;
    if (int ended = 0; MPI_Finalized(&ended) != MPI_SUCCESS || ended != 0) return;
    if (receiving_) static_cast<void>(MPI_Cancel(&request_));
    static_cast<void>(MPI_Request_free(&request_));
  }

  void send(int to, std::uint64_t tag, std::span<const std::byte> bytes) override {
    receiving_ = false;
    check_mpi(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, mpi_tag(tag),
                        communicator_, &request_),
              "MPI_Isend");
  }

  void receive(int from, std::uint64_t tag, std::span<std::byte> bytes) override {
    receiving_ = true;
    check_mpi(
        MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                  from == anyone ? MPI_ANY_SOURCE : from, mpi_tag(tag), communicator_, &request_),
        "MPI_Irecv");
  }

  bool done() override {
    int ended = 0;
    check_mpi(MPI_Test(&request_, &ended, MPI_STATUS_IGNORE), "MPI_Test");
    return ended != 0;
  }

 private:
  /// Tags wrap round, but only 0 is ever 0.
  int mpi_tag(std::uint64_t tag) const {
    return tag == 0 ? 0 : static_cast<int>(1 + (tag - 1) % (tags_ - 1));
  }

  MPI_Comm communicator_;
  std::uint64_t tags_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool receiving_ = false;
};

class MpiSum final : public LibrarySum {
 public:
  explicit MpiSum(MPI_Comm communicator) : communicator_(communicator) {}

  void start(Elements elements) override {
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, elements.data, static_cast<int>(elements.count),
                             type_for_sums(elements.dtype), MPI_SUM, communicator_, &request_),
              "MPI_Iallreduce");
  }

  bool done() override {
    int ended = 0;
    check_mpi(MPI_Test(&request_, &ended, MPI_STATUS_IGNORE), "MPI_Test");
    return ended != 0;
  }

 private:
  /// Unsigned sums wrap, and have the bits of signed ones.
  static MPI_Datatype type_for_sums(DType dtype) {
    if (is_floating(dtype)) return dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE;
    return size_of(dtype) == 4 ? MPI_UINT32_T : MPI_UINT64_T;
  }

  MPI_Comm communicator_;
  /// MPI cannot withdraw a collective. One that is abandoned ends with the job.
  MPI_Request request_ = MPI_REQUEST_NULL;
};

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

std::unique_ptr<LibrarySum> MpiTransport::make_sum() const {
  return std::make_unique<MpiSum>(communicator_);
}

void MpiTransport::close() {
  check_mpi(MPI_Comm_free(&communicator_), "MPI_Comm_free");
}

bool MpiTransport::reaches_gpus() const {
  // An extension, which a build of Open MPI may lack.
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  // Open MPI 4 answers for how it was built, even if this parameter has turned the support off.
  const auto* enabled = static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
  return query != nullptr && query() == 1 && (enabled == nullptr || *enabled);
}

void MpiTransport::progress() {
  int found = 0;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &found, MPI_STATUS_IGNORE),
            "MPI_Iprobe");
}

}  // namespace lockstep::collectives
