// The communicator is non-blocking, since a call that blocks can be neither timed out nor aborted.
// So a call may return ncclInProgress, and finish on a thread of NCCL's. Until it has, its work may
// not be on the stream yet, and the communicator takes no other call.
#include "collectives/nccl/nccl_link.hpp"

#include <algorithm>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include <nccl.h>

#include "collectives/vigil.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// A host's ranks close together, so one that still has work of its own gets the job's timeout.
/// This only keeps an endless timeout from overflowing the clock.
constexpr std::chrono::milliseconds longest_close = 24h;
/// Freeing or aborting a communicator takes NCCL about a second.
constexpr std::chrono::milliseconds time_to_release = 20s;

ncclDataType_t type_of(Elements elements) {
  if (elements.dtype == DType::f32) return ncclFloat32;
  if (elements.dtype == DType::f64) return ncclFloat64;
  if (elements.dtype == DType::bf16) return ncclBfloat16;
  fail("cannot sum {} on a GPU. Use f32 or f64.", to_string(elements.dtype));
}

std::size_t count_of(Elements elements) {
  return static_cast<std::size_t>(elements.count);
}

bool failed(int result) {
  return result != ncclSuccess && result != ncclInProgress;
}

/// Whether the communicator's work came to a clean end in time.
bool finalize(ncclComm_t handle, std::chrono::milliseconds time) {
  ncclResult_t state = ncclCommFinalize(handle);
  for (Patience patience; state == ncclInProgress && patience.pause() < time;) {
    if (ncclCommGetAsyncError(handle, &state) != ncclSuccess) return false;
  }
  return state == ncclSuccess;
}

}  // namespace

/// It delegates, so that the destructor runs if the rest throws.
NcclLink::NcclLink(Communicator& communicator) : NcclLink(Communicator::Impl::of(communicator)) {
  ncclUniqueId id{};
  if (communicator.rank() == 0) check(ncclGetUniqueId(&id), "in ncclGetUniqueId");
  communicator.broadcast({&id, sizeof(id), DType::u8});

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  settle(ncclCommInitRankConfig(&handle_, communicator.size(), id, communicator.rank(), &config),
         "in ncclCommInitRankConfig");
}

NcclLink::~NcclLink() {
  close();
}

void NcclLink::all_reduce(Elements elements, Stream& stream) {
  settle(ncclAllReduce(elements.data, elements.data, count_of(elements), type_of(elements), ncclSum,
                       handle(), static_cast<cudaStream_t>(stream.native())),
         "in ncclAllReduce");
}

void NcclLink::exchange(std::span<const Message> sends, std::span<const Message> receives,
                        Stream& stream) {
  auto* const native = static_cast<cudaStream_t>(stream.native());
  check(ncclGroupStart(), "in ncclGroupStart");
  // Even after a failure the group must end, or it would take in this thread's later calls.
  ncclResult_t result = ncclSuccess;
  for (const auto& [to, elements] : sends) {
    if (failed(result)) break;
    result = ncclSend(elements.data, count_of(elements), type_of(elements), to, handle(), native);
  }
  for (const auto& [from, elements] : receives) {
    if (failed(result)) break;
    result = ncclRecv(elements.data, count_of(elements), type_of(elements), from, handle(), native);
  }
  const ncclResult_t ended = ncclGroupEnd();
  check(result, "in ncclSend or ncclRecv");
  settle(ended, "in ncclGroupEnd");
}

void NcclLink::wait(Event& event) {
  constexpr std::string_view what = "in a sum over NCCL";
  for (Vigil vigil(engine_);; vigil.pause_for_ranks(what)) {
    // In this order: a sum that has failed may end too, and its result must not be used.
    const bool done = event.done();
    if (!busy(what) && done) return;
  }
}

void NcclLink::close() noexcept {
  release(std::uncaught_exceptions() > 0 ? 0ms
                                         : std::min(engine_.options().timeout, longest_close));
}

void NcclLink::abort() noexcept {
  release(0ms);
}

ncclComm* NcclLink::handle() const {
  if (handle_ == nullptr) fail("NCCL was shut down after an earlier error. Start the job anew.");
  return handle_;
}

void NcclLink::check(int result, std::string_view what) const {
  if (!failed(result)) return;
  const std::string_view detail = ncclGetLastError(handle_);
  engine_.job().abort(
      {Cause::transport, ExitCode::failed,
       fmt::format(
           "NCCL failed {}: {}.\n{}{}Set NCCL_DEBUG=WARN to see more, or use --collective mpi.",
           what, ncclGetErrorString(static_cast<ncclResult_t>(result)), detail,
           detail.empty() ? "" : "\n")});
}

/// Waits for the call that returned `result` to finish. A first call connects to the other ranks.
void NcclLink::settle(int result, std::string_view what) {
  check(result, what);
  for (Vigil vigil(engine_); busy(what);) vigil.pause_for_ranks(what);
}

/// Whether a call is in progress. It keeps the host's messages moving too, since a rank that waits
/// for one of them would never reach its own call of NCCL.
bool NcclLink::busy(std::string_view what) {
  engine_.progress();
  engine_.job().transport().progress();
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(handle(), &state), "in ncclCommGetAsyncError");
  check(state, what);
  return state == ncclInProgress;
}

/// Even a non-blocking communicator blocks when it is freed, so a thread does that, and can be left
/// behind. It makes no call of MPI, which may have ended by now.
void NcclLink::release(std::chrono::milliseconds time_to_finish) noexcept {
  if (handle_ == nullptr) return;
  try {
    std::packaged_task<ncclResult_t()> task(
        [handle = std::exchange(handle_, nullptr), time_to_finish] {
          const bool finished = time_to_finish > 0ms && finalize(handle, time_to_finish);
          return finished ? ncclCommDestroy(handle) : ncclCommAbort(handle);
        });
    // The result does not matter: the sums are complete, or the job is failing already.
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
