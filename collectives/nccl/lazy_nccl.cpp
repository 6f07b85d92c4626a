// A job on CPUs must start on a host without NCCL. So programs link these stand-ins, and the first
// call loads it.
#include <dlfcn.h>
#include <nccl.h>

#include "core/fail.hpp"

namespace {

void* find(const char* function) {
  // It stays loaded, since it has threads and handlers that run at exit.
  void* library = dlopen(fmt::format("libnccl.so.{}", NCCL_MAJOR).c_str(), RTLD_LAZY);
  void* address = library == nullptr ? nullptr : dlsym(library, function);
  if (address != nullptr) return address;
  lockstep::reject(
      "cannot load NCCL: {}.\nAdd its folder to LD_LIBRARY_PATH, or use "
      "`CommunicatorOptions::collective = Collective::mpi`.",
      dlerror());
}

}  // namespace

#define LOCKSTEP_FORWARD(function, ...)                                            \
  static const auto real = reinterpret_cast<decltype(&function)>(find(#function)); \
  return real(__VA_ARGS__)

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  LOCKSTEP_FORWARD(ncclGetUniqueId, id);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  LOCKSTEP_FORWARD(ncclCommInitRankConfig, comm, ranks, id, rank, config);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  LOCKSTEP_FORWARD(ncclCommFinalize, comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  LOCKSTEP_FORWARD(ncclCommDestroy, comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  LOCKSTEP_FORWARD(ncclCommAbort, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  LOCKSTEP_FORWARD(ncclCommGetAsyncError, comm, error);
}

const char* ncclGetErrorString(ncclResult_t result) {
  LOCKSTEP_FORWARD(ncclGetErrorString, result);
}

const char* ncclGetLastError(ncclComm_t comm) {
  LOCKSTEP_FORWARD(ncclGetLastError, comm);
}

ncclResult_t ncclGroupStart() {
  LOCKSTEP_FORWARD(ncclGroupStart, );
}

ncclResult_t ncclGroupEnd() {
  LOCKSTEP_FORWARD(ncclGroupEnd, );
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  LOCKSTEP_FORWARD(ncclAllReduce, from, to, count, type, reduction, comm, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  LOCKSTEP_FORWARD(ncclSend, from, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  LOCKSTEP_FORWARD(ncclRecv, to, count, type, peer, comm, stream);
}
