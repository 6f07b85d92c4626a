#include "collectives/fake_nccl.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <nccl.h>

#include "collectives/reduce.hpp"
#include "core/blocking_call.hpp"
#include "device/delayed_device.hpp"

namespace {

using namespace lockstep;

struct Call {
  enum Kind : std::uint8_t { all_reduce, send, receive } kind;
  void* data;
  std::size_t count;
  ncclDataType_t type;
  int peer;

  std::size_t bytes() const {
    return count * (type == ncclFloat64 ? 8 : type == ncclFloat32 ? 4 : 2);
  }
};

struct Message {
  Call call;
  std::vector<std::byte> bytes;
};

struct Clique {
  int joined = 0;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<Message>> messages;
};

/// One group of calls.
struct Fused final : Kernel {
  void run(const Launch& launch) override;
  ncclComm* comm = nullptr;
  Stream* stream = nullptr;
  std::vector<Call> calls;
};

}  // namespace

struct ncclComm {
  Clique* clique;
  int rank;
  int ranks;
  bool blocking;
  ncclResult_t state = ncclInProgress;
  int polls = 0;
  Fused* unlaunched = nullptr;
  bool finalized = false;
  bool freed = false;
  /// Each graph that has captured a call shares it.
  std::shared_ptr<void> token = std::make_shared<int>();

  bool is_held() const { return token.use_count() > 1; }
};

namespace {

/// NCCL's calls have no other place for it. Nothing is freed, so a late kernel finds its state.
struct {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::size_t, Clique> cliques;
  std::chrono::milliseconds time_to_end{};
  std::deque<ncclComm> comms;
  std::deque<Fused> kernels;
  test::NcclCounts counts;
} all;

thread_local bool grouping = false;
thread_local Fused group;

void Fused::run(const Launch& launch) {
  std::unique_lock lock(all.mutex);
  const auto queue = [&](int from, int to) -> auto& {
    return comm->clique->messages[{from, to}];
  };
  const auto peers = [&](const Call& call) {
    return call.kind == Call::all_reduce ? std::pair(0, comm->ranks)
                                         : std::pair(call.peer, call.peer + 1);
  };
  // False if the communicator is aborted first.
  const auto await = [&](const auto& ready) {
    all.changed.notify_all();
    all.changed.wait(lock, [&] { return comm->freed || ready(); });
    return !comm->freed;
  };

  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].kind == Call::receive) continue;
    const auto* data = launch.output<std::byte>(i);
    for (auto [to, end] = peers(calls[i]); to < end; ++to) {
      queue(comm->rank, to).push_back({calls[i], {data, data + calls[i].bytes()}});
    }
  }
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Call& call = calls[i];
    if (call.kind == Call::send) continue;
    const auto [first, end] = peers(call);
    for (int from = first; from < end; ++from) {
      auto& messages = queue(from, comm->rank);
      if (!await([&] { return !messages.empty(); })) return;
      const auto& [sent, bytes] = messages.front();
      if (sent.count != call.count || sent.type != call.type ||
          (sent.kind == Call::all_reduce) != (call.kind == Call::all_reduce)) {
        comm->state = ncclInvalidUsage;
      } else if (from == first) {
        std::memcpy(launch.outputs[i], bytes.data(), bytes.size());
      } else {
        void* const sum = launch.outputs[i];
        collectives::combine({sum, sum, bytes.data(), static_cast<std::int64_t>(call.count)},
                             call.type == ncclFloat64 ? DType::f64 : DType::f32, Reduction::sum);
      }
      messages.pop_front();
    }
  }
  await([&] {
    return std::ranges::all_of(calls, [&](const Call& call) {
      return call.kind != Call::send || queue(comm->rank, call.peer).empty();
    });
  });
}

ncclResult_t add_to_group(const Call& call, ncclComm_t comm, cudaStream_t native) {
  auto* stream = reinterpret_cast<Stream*>(native);
  const std::lock_guard lock(all.mutex);
  if (comm->state != ncclSuccess)
    return comm->state == ncclInProgress ? ncclInvalidArgument : comm->state;
  if (!grouping || comm->finalized || comm->freed) return ncclInvalidUsage;
  if (stream == nullptr || call.peer < 0 || call.peer >= comm->ranks) return ncclInvalidArgument;
  if (call.type != ncclFloat32 && call.type != ncclFloat64 && call.type != ncclBfloat16)
    return ncclInvalidArgument;
  group.comm = comm;
  group.stream = stream;
  group.calls.push_back(call);
  return ncclSuccess;
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Nothing tells the fake when a graph goes, so it polls.
void poll_until(std::unique_lock<std::mutex>& lock, const auto& ready) {
  while (!ready()) all.changed.wait_for(lock, std::chrono::milliseconds(1));
}

/// Finishes the call in progress if it can, and says whether it has.
bool try_to_finish(ncclComm_t comm) {
  if (comm->clique->joined < comm->ranks || (comm->finalized && comm->is_held())) return false;
  if (Fused* kernel = std::exchange(comm->unlaunched, nullptr)) {
    std::vector<void*> operands;
    for (const Call& call : kernel->calls) operands.push_back(call.data);
    test::retain_in_capture(*kernel->stream, comm->token);
    kernel->stream->run(*kernel, {.outputs = operands});
  }
  comm->state = ncclSuccess;
  return true;
}

/// Returns the result of a call that has begun.
ncclResult_t begin(ncclComm_t comm, std::unique_lock<std::mutex>& lock) {
  comm->state = ncclInProgress;
  if (comm->blocking) poll_until(lock, [&] { return try_to_finish(comm); });
  return comm->state;
}

ncclResult_t release(ncclComm_t comm, int& count) {
  std::unique_lock lock(all.mutex);
  if (std::exchange(comm->freed, true)) return ncclInvalidArgument;
  all.time_to_end = {};
  for (const BlockingCall::Info& call : BlockingCall::older_than({})) {
    if (call.thread == this_thread_id()) all.time_to_end = call.limits.timeout;
  }
  all.changed.notify_all();
  poll_until(lock, [&] { return !comm->is_held(); });
  ++count;
  return ncclSuccess;
}

}  // namespace

std::chrono::milliseconds test::nccl_time_to_end() {
  const std::lock_guard lock(all.mutex);
  return all.time_to_end;
}

test::NcclCounts test::nccl_counts() {
  const std::lock_guard lock(all.mutex);
  return all.counts;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "another error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return "";
}

// NOLINTBEGIN(readability-identifier-naming): the parameters are named as in nccl.h
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const std::lock_guard lock(all.mutex);
  // At its end, so that all of the id must travel.
  const std::size_t number = all.cliques.size() + 1;
  all.cliques.try_emplace(number);
  std::memcpy(std::end(uniqueId->internal) - sizeof(number), &number, sizeof(number));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  std::unique_lock lock(all.mutex);
  std::size_t number = 0;
  std::memcpy(&number, std::end(commId.internal) - sizeof(number), sizeof(number));
  if (number == 0 || config->size != sizeof(*config) || config->blocking != 0)
    return ncclInvalidArgument;
  *comm = &all.comms.emplace_back(
      ncclComm{&all.cliques[number], rank, nranks, variable("NCCL_COMM_BLOCKING") == "1"});
  ++(*comm)->clique->joined;
  ++all.counts.created;
  return begin(*comm, lock);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  const std::lock_guard lock(all.mutex);
  if (comm->freed) return ncclInvalidArgument;
  if (comm->state == ncclInProgress && ++comm->polls % 2 == 0) try_to_finish(comm);
  *asyncError = comm->state;
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming)

ncclResult_t ncclGroupStart() {
  return std::exchange(grouping, true) ? ncclInvalidUsage : ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (!std::exchange(grouping, false)) return ncclInvalidUsage;
  if (group.calls.empty()) return ncclSuccess;
  std::unique_lock lock(all.mutex);
  Fused& kernel = all.kernels.emplace_back(std::exchange(group, {}));
  if (kernel.comm->state != ncclSuccess) return kernel.comm->state;
  kernel.comm->unlaunched = &kernel;
  return begin(kernel.comm, lock);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_to_group({Call::send, const_cast<void*>(sendbuff), count, datatype, peer}, comm,
                      stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_to_group({Call::receive, recvbuff, count, datatype, peer}, comm, stream);
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (sendbuff != recvbuff || op != ncclSum || ncclGroupStart() != ncclSuccess)
    return ncclInvalidUsage;
  const ncclResult_t added =
      add_to_group({Call::all_reduce, recvbuff, count, datatype, 0}, comm, stream);
  const ncclResult_t ended = ncclGroupEnd();
  return added == ncclSuccess ? ended : added;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  std::unique_lock lock(all.mutex);
  if (comm->state != ncclSuccess) return ncclInvalidUsage;
  comm->finalized = true;
  return begin(comm, lock);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->finalized || comm->state != ncclSuccess) return ncclInvalidUsage;
  return release(comm, all.counts.destroyed);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return release(comm, all.counts.aborted);
}
