// The communicator is non-blocking, so that a rank which waits for it still passes on the host's
// messages, and can abort it. A call may then return ncclInProgress, and finish on a thread of
// NCCL's. Until it has, its work may not be on the stream yet, and the communicator takes no other.
//
// Some calls block all the same, and all do under NCCL_COMM_BLOCKING=1. So each is `watched`.
#include "collectives/nccl/nccl_communicator.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include <nccl.h>

#include "collectives/devices/streams.hpp"
#include "core/blocking_call.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// Closing waits for the host's other ranks, up to the job's timeout. This limit only keeps an
/// endless timeout from overflowing the clock.
constexpr std::chrono::milliseconds longest_close = 24h;
/// Aborting may wait until the host's other ranks abort too, which they do only if they have
/// failed. The job should not take the whole timeout to report this rank's error.
constexpr std::chrono::milliseconds time_to_abort = 20s;

ncclDataType_t nccl_type(Elements elements) {
  if (elements.dtype == DType::f32) return ncclFloat32;
  if (elements.dtype == DType::f64) return ncclFloat64;
  if (elements.dtype == DType::bf16) return ncclBfloat16;
  fail("cannot sum {} on a GPU. Use f32 or f64.", to_string(elements.dtype));
}

std::size_t count_of(Elements elements) {
  return static_cast<std::size_t>(elements.count);
}

bool is_nccl_error(int result) {
  return result != ncclSuccess && result != ncclInProgress;
}

/// Returns whether the communicator's work ended cleanly in time.
bool finalize_nccl(ncclComm_t handle, std::chrono::milliseconds time) {
  ncclResult_t state = watched<ncclCommFinalize>(handle);
  for (Backoff backoff; state == ncclInProgress && backoff.pause() < time;) {
    if (watched<ncclCommGetAsyncError>(handle, &state) != ncclSuccess) return false;
  }
  return state == ncclSuccess;
}

}  // namespace

/// This constructor delegates, so that the destructor runs if its body throws.
NcclCommunicator::NcclCommunicator(Communicator& communicator)
    : NcclCommunicator(Communicator::Impl::of(communicator)) {
  ncclUniqueId id{};
  if (communicator.rank() == 0) check(watched<ncclGetUniqueId>(&id), "in ncclGetUniqueId");
  communicator.broadcast({&id, sizeof(id), DType::u8});

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  await_call(watched<ncclCommInitRankConfig>(&handle_, communicator.size(), id, communicator.rank(),
                                             &config),
             "in ncclCommInitRankConfig");
}

NcclCommunicator::~NcclCommunicator() {
  close();
}

void NcclCommunicator::all_reduce(Elements elements, Stream& stream) {
  await_call(
      watched<ncclAllReduce>(elements.data, elements.data, count_of(elements), nccl_type(elements),
                             ncclSum, handle(), static_cast<cudaStream_t>(stream.native())),
      "in ncclAllReduce");
}

void NcclCommunicator::exchange(std::span<const Message> sends, std::span<const Message> receives,
                                Stream& stream) {
  auto* const native = static_cast<cudaStream_t>(stream.native());
  // Nothing may throw inside the group, and even after a failure it must end. Otherwise it would
  // take in this thread's later calls.
  ncclComm* const comm = handle();
  const ncclDataType_t type = nccl_type((sends.empty() ? receives : sends).front().elements);
  check(watched<ncclGroupStart>(), "in ncclGroupStart");
  ncclResult_t result = ncclSuccess;
  for (const auto& [to, elements] : sends) {
    if (is_nccl_error(result)) break;
    result = watched<ncclSend>(elements.data, count_of(elements), type, to, comm, native);
  }
  for (const auto& [from, elements] : receives) {
    if (is_nccl_error(result)) break;
    result = watched<ncclRecv>(elements.data, count_of(elements), type, from, comm, native);
  }
  const ncclResult_t ended = watched<ncclGroupEnd>();
  check(result, "in ncclSend or ncclRecv");
  await_call(ended, "in ncclGroupEnd");
}

void NcclCommunicator::wait(Event& event) {
  constexpr std::string_view what = "in a collective over NCCL";
  for (DeviceWait waiter(engine_);; waiter.pause_for_ranks(what)) {
    // The event is read first: a failed all-reduce may end too, and its result must not be used.
    const bool done = event.done();
    if (!busy(what) && done) return;
  }
}

void NcclCommunicator::close() noexcept {
  if (handle_ == nullptr) return;
  const std::chrono::milliseconds time = std::min(engine_.options().timeout, longest_close);
  // No rank may be late here, even on an adopted communicator.
  const BlockingCall call("the closing of NCCL", {.timeout = time});
  if (std::uncaught_exceptions() > 0 || !finalize_nccl(handle_, time)) return abort();
  // The result does not matter, since the collectives are complete.
  static_cast<void>(watched<ncclCommDestroy>(std::exchange(handle_, nullptr)));
}

void NcclCommunicator::abort() noexcept {
  if (handle_ == nullptr) return;
  const BlockingCall call("ncclCommAbort",
                          {.timeout = std::min(engine_.options().timeout, time_to_abort)});
  static_cast<void>(ncclCommAbort(std::exchange(handle_, nullptr)));
}

ncclComm* NcclCommunicator::handle() const {
  if (handle_ == nullptr) fail("{}", shut_down);
  return handle_;
}

void NcclCommunicator::check(int result, std::string_view what) const {
  if (!is_nccl_error(result)) return;
  const std::string_view detail = ncclGetLastError(handle_);
  engine_.job().abort(
      {Cause::transport, ExitCode::failed,
       fmt::format("NCCL failed {}: {}.\n{}{}Set NCCL_DEBUG=WARN to see more, or use "
                   "`CommunicatorOptions::collective = Collective::mpi`.",
                   what, ncclGetErrorString(static_cast<ncclResult_t>(result)), detail,
                   detail.empty() ? "" : "\n")});
}

/// Waits for the call that returned `result` to finish. A first call connects to the other ranks.
void NcclCommunicator::await_call(int result, std::string_view what) {
  check(result, what);
  for (DeviceWait waiter(engine_); busy(what);) waiter.pause_for_ranks(what);
}

/// Whether a call is in progress. It keeps the host's messages moving too, since a rank that waits
/// for one of them would never reach its own call of NCCL.
bool NcclCommunicator::busy(std::string_view what) {
  engine_.progress();
  engine_.job().transport().progress();
  ncclResult_t state = ncclSuccess;
  check(watched<ncclCommGetAsyncError>(handle(), &state), "in ncclCommGetAsyncError");
  check(state, what);
  return state == ncclInProgress;
}

}  // namespace lockstep::collectives
