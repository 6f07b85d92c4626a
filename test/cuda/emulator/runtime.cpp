// The calls of the CUDA runtime that the back end makes. A graph is a list of closures.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "emulator.hpp"

namespace {

using Work = std::vector<std::function<void()>>;
/// Which of a capture's work comes before a point, by index.
using Before = std::vector<bool>;

struct Capture {
  cudaStream_t origin = nullptr;
  std::vector<cudaStream_t> streams;
  Work work;
  bool spoiled = false;
};

struct Allocation {
  std::size_t bytes = 0;
  /// -1 for pinned host memory.
  int gpu = 0;
};

std::mutex mutex;
std::map<const std::byte*, Allocation, std::greater<>> allocations;
std::int64_t handles = 0;

thread_local int current_gpu = 0;
thread_local cudaError_t last_error = cudaSuccess;
thread_local std::shared_ptr<Capture> own_capture;

void announce(const char* call) {
  if (const auto& on_call = lockstep::emulator::machine().on_call) on_call(call);
}

cudaError_t refuse(cudaError_t error) {
  return last_error = error;
}

/// Refuses a call, and spoils the capture in which it was made.
cudaError_t spoil(Capture& capture, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  capture.spoiled = true;
  return refuse(error);
}

template <class Handle>
cudaError_t create(Handle** handle, Handle content = {}) {
  const std::scoped_lock lock(mutex);
  ++handles;
  *handle = new Handle(std::move(content));
  return cudaSuccess;
}

template <class Handle>
cudaError_t destroy(Handle* handle) {
  const std::scoped_lock lock(mutex);
  --handles;
  delete handle;
  return cudaSuccess;
}

std::size_t free_bytes() {
  const std::scoped_lock lock(mutex);
  std::size_t free = lockstep::emulator::machine().gpus.at(current_gpu).bytes;
  for (const auto& [data, allocation] : allocations)
    free -= allocation.gpu == current_gpu ? allocation.bytes : 0;
  return free;
}

cudaError_t allocate(void** data, Allocation allocation) {
  if (own_capture) return spoil(*own_capture);
  if (allocation.gpu >= 0 && allocation.bytes > free_bytes())
    return refuse(cudaErrorMemoryAllocation);
  if (posix_memalign(data, 256, allocation.bytes) != 0) return refuse(cudaErrorMemoryAllocation);
  std::memset(*data, 0xFF, allocation.bytes);
  const std::scoped_lock lock(mutex);
  allocations[static_cast<std::byte*>(*data)] = allocation;
  return cudaSuccess;
}

cudaError_t release(void* data) {
  if (own_capture) return spoil(*own_capture);
  const std::scoped_lock lock(mutex);
  if (allocations.erase(static_cast<std::byte*>(data)) == 0) return refuse(cudaErrorInvalidValue);
  std::free(data);
  return cudaSuccess;
}

/// Whether the bytes lie within one allocation, on a GPU or pinned.
bool is_allocated(const void* data, std::size_t bytes) {
  const std::scoped_lock lock(mutex);
  const auto* first = static_cast<const std::byte*>(data);
  const auto found = allocations.lower_bound(first);
  return found != allocations.end() && first + bytes <= found->first + found->second.bytes;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

struct CUstream_st {
  int gpu = current_gpu;
  std::shared_ptr<Capture> capture;
  Before before;
};

/// An event holds the state of its stream.
struct CUevent_st {
  CUstream_st point;
  bool recorded = false;
};

struct CUgraph_st {
  Work work;
};

struct CUgraphExec_st {
  Work work;
};

// NOLINTEND(readability-identifier-naming)

namespace lockstep::emulator {

Machine& machine() {
  static Machine only;
  return only;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  announce("enqueue");
  // The legacy stream is ordered with none of ours, so work on it is always a mistake.
  if (stream == nullptr) return refuse(cudaErrorInvalidResourceHandle);
  if (stream != cudaStreamPerThread) {
    if (stream->gpu != current_gpu) return refuse(cudaErrorInvalidResourceHandle);
    if (Capture* capture = stream->capture.get()) {
      if (capture->spoiled) return refuse(cudaErrorStreamCaptureInvalidated);
      stream->before.resize(capture->work.size());
      stream->before.push_back(true);
      capture->work.push_back(std::move(work));
      return cudaSuccess;
    }
  }
  work();
  return cudaSuccess;
}

std::int64_t live_handles() {
  const std::scoped_lock lock(mutex);
  return handles + std::ssize(allocations);
}

}  // namespace lockstep::emulator

using lockstep::emulator::enqueue;
using lockstep::emulator::machine;

// Errors

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

const char* cudaGetErrorName(cudaError_t error) {
  thread_local char name[32];
  std::snprintf(name, sizeof(name), "error %d", error);
  return name;
}

const char* cudaGetErrorString(cudaError_t error) {
  const bool of_capture =
      error >= cudaErrorStreamCaptureUnsupported && error <= cudaErrorStreamCaptureWrongThread;
  return of_capture ? "against the rules of capture" : "refused by the emulator";
}

// GPUs

cudaError_t cudaDriverGetVersion(int* version) {
  announce(__func__);
  *version = machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  announce(__func__);
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  announce(__func__);
  if (machine().driver_version / 1000 < CUDART_VERSION / 1000)
    return refuse(cudaErrorInsufficientDriver);
  *count = static_cast<int>(machine().gpus.size());
  return *count == 0 ? refuse(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  announce(__func__);
  if (gpu < 0 || gpu >= std::ssize(machine().gpus)) return refuse(cudaErrorInvalidDevice);
  *properties = {.name = "Emulated GPU"};
  properties->uuid.bytes[0] = static_cast<char>(0xE0 + gpu);
  properties->totalGlobalMem = machine().gpus[gpu].bytes;
  properties->major = machine().gpus[gpu].architecture / 10;
  properties->minor = machine().gpus[gpu].architecture % 10;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  announce(__func__);
  if (gpu < 0 || gpu >= std::ssize(machine().gpus)) return refuse(cudaErrorInvalidDevice);
  current_gpu = gpu;
  // Stands for the room that a context takes.
  return machine().gpus[gpu].bytes == 0 ? refuse(cudaErrorMemoryAllocation) : cudaSuccess;
}

// Memory

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  announce(__func__);
  *free = free_bytes();
  *total = machine().gpus.at(current_gpu).bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  announce(__func__);
  return allocate(data, {bytes, current_gpu});
}

cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned /*flags*/) {
  announce(__func__);
  return allocate(data, {bytes, -1});
}

cudaError_t cudaFree(void* data) {
  announce(__func__);
  return release(data);
}

cudaError_t cudaFreeHost(void* data) {
  announce(__func__);
  return release(data);
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  announce(__func__);
  if (!is_allocated(data, bytes)) return refuse(cudaErrorInvalidValue);
  return enqueue(stream, [=] { std::memset(data, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  announce(__func__);
  // A graph keeps the addresses, and pageable memory is seldom there for as long.
  if (stream != cudaStreamPerThread && stream != nullptr && stream->capture &&
      !(is_allocated(to, bytes) && is_allocated(from, bytes)))
    return spoil(*stream->capture);
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

// Streams and events

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  announce(__func__);
  return create(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  announce(__func__);
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  announce(__func__);
  return own_capture ? spoil(*own_capture) : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  announce(__func__);
  return create(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  announce(__func__);
  return destroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  announce(__func__);
  if (event->point.gpu != stream->gpu) return refuse(cudaErrorInvalidResourceHandle);
  *event = {*stream, true};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  announce(__func__);
  if (own_capture) return spoil(*own_capture);
  return event->point.capture ? refuse(cudaErrorCapturedEvent) : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  announce(__func__);
  const std::shared_ptr<Capture>& capture = event->point.capture;
  if (!event->recorded) return cudaSuccess;
  if (stream->capture && stream->capture != capture)
    return spoil(*stream->capture, cudaErrorStreamCaptureIsolation);
  if (!capture) return cudaSuccess;
  if (capture->origin == nullptr) return refuse(cudaErrorCapturedEvent);
  if (!std::exchange(stream->capture, capture)) capture->streams.push_back(stream);
  stream->before.resize(capture->work.size());
  for (std::size_t index = 0; index < event->point.before.size(); ++index) {
    if (event->point.before[index]) stream->before[index] = true;
  }
  return cudaSuccess;
}

// Graphs

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  announce(__func__);
  if (own_capture || stream->capture) return refuse(cudaErrorIllegalState);
  stream->capture = own_capture = std::make_shared<Capture>(Capture{stream, {stream}});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  announce(__func__);
  *graph = nullptr;
  if (!own_capture || own_capture->origin != stream) return refuse(cudaErrorIllegalState);
  Capture capture = std::exchange(*std::exchange(own_capture, nullptr), {});
  const bool joined = std::ranges::count(stream->before, true) == std::ssize(capture.work);
  for (cudaStream_t member : capture.streams) *member = {member->gpu};
  if (capture.spoiled) return refuse(cudaErrorStreamCaptureInvalidated);
  if (!joined) return refuse(cudaErrorStreamCaptureUnjoined);
  return create(graph, {std::move(capture.work)});
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  announce(__func__);
  return destroy(graph);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  announce(__func__);
  return create(executable, {graph->work});
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  announce(__func__);
  return destroy(executable);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  announce(__func__);
  if (stream->capture) return spoil(*stream->capture);
  return enqueue(stream, [=] {
    for (const auto& work : executable->work) work();
  });
}
