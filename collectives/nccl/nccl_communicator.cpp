// The communicator is non-blocking, since a call that blocks can be neither timed out nor aborted.
// So a call may return ncclInProgress, and finish on a thread of NCCL's. Until it has, its work may
// not be on the stream yet, and the communicator takes no other call.
#include "collectives/nccl/nccl_communicator.hpp"

#include <algorithm>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include <nccl.h>

#include "collectives/devices/streams.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// Closing waits for the host's other ranks, up to the job's timeout. This limit only keeps an
/// endless timeout from overflowing the clock.
constexpr std::chrono::milliseconds longest_close = 24h;
/// Freeing or aborting a communicator takes NCCL about a second.
constexpr std::chrono::milliseconds time_to_release = 20s;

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
  ncclResult_t state = ncclCommFinalize(handle);
  for (Backoff backoff; state == ncclInProgress && backoff.pause() < time;) {
    if (ncclCommGetAsyncError(handle, &state) != ncclSuccess) return false;
  }
  return state == ncclSuccess;
}

}  // namespace

/// This constructor delegates, so that the destructor runs if its body throws.
NcclCommunicator::NcclCommunicator(Communicator& communicator)
    : NcclCommunicator(Communicator::Impl::of(communicator)) {
  ncclUniqueId id{};
  if (communicator.rank() == 0) check(ncclGetUniqueId(&id), "in ncclGetUniqueId");
  communicator.broadcast({&id, sizeof(id), DType::u8});

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  await_call(
      ncclCommInitRankConfig(&handle_, communicator.size(), id, communicator.rank(), &config),
      "in ncclCommInitRankConfig");
}

NcclCommunicator::~NcclCommunicator() {
  close();
}

void NcclCommunicator::all_reduce(Elements elements, Stream& stream) {
  await_call(ncclAllReduce(elements.data, elements.data, count_of(elements), nccl_type(elements),
                           ncclSum, handle(), static_cast<cudaStream_t>(stream.native())),
             "in ncclAllReduce");
}

void NcclCommunicator::exchange(std::span<const Message> sends, std::span<const Message> receives,
                                Stream& stream) {
  auto* const native = static_cast<cudaStream_t>(stream.native());
  check(ncclGroupStart(), "in ncclGroupStart");
  // Even after a failure the group must end, or it would take in this thread's later calls.
  ncclResult_t result = ncclSuccess;
  for (const auto& [to, elements] : sends) {
    if (is_nccl_error(result)) break;
    result = ncclSend(elements.data, count_of(elements), nccl_type(elements), to, handle(), native);
  }
  for (const auto& [from, elements] : receives) {
    if (is_nccl_error(result)) break;
    result =
        ncclRecv(elements.data, count_of(elements), nccl_type(elements), from, handle(), native);
  }
  const ncclResult_t ended = ncclGroupEnd();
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
  release(std::uncaught_exceptions() > 0 ? 0ms
                                         : std::min(engine_.options().timeout, longest_close));
}

void NcclCommunicator::abort() noexcept {
  release(0ms);
}

ncclComm* NcclCommunicator::handle() const {
  if (handle_ == nullptr) fail("NCCL was shut down after an earlier error. Start the job anew.");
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
  check(ncclCommGetAsyncError(handle(), &state), "in ncclCommGetAsyncError");
  check(state, what);
  return state == ncclInProgress;
}

/// Even a non-blocking communicator blocks when it is freed, so a thread frees it, and is detached
/// if it hangs. The thread does not call MPI, which may have ended by now.
void NcclCommunicator::release(std::chrono::milliseconds time_to_finish) noexcept {
  if (handle_ == nullptr) return;
  try {
    std::packaged_task<ncclResult_t()> task(
        [handle = std::exchange(handle_, nullptr), time_to_finish] {
          const bool finished = time_to_finish > 0ms && finalize_nccl(handle, time_to_finish);
          return finished ? ncclCommDestroy(handle) : ncclCommAbort(handle);
        });
    // The result does not matter: the collectives are complete, or the job is failing already.
    const std::future<ncclResult_t> released = task.get_future();
    std::thread thread(std::move(task));
    if (released.wait_for(time_to_finish + time_to_release) == std::future_status::ready) {
      return thread.join();
    }
    thread.detach();
    // Whoever next waited for the GPU, or freed its memory, might wait for ever.
    engine_.job().abort({Cause::transport, ExitCode::failed,
                         "NCCL did not shut down.\nSet NCCL_DEBUG=WARN to see why."});
  } catch (const std::exception&) {
    return;  // Ranks that are threads have noted the failure, and report it in the end.
  }
}

}  // namespace lockstep::collectives
