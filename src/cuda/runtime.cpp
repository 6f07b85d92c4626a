// Streams, events, graphs and memory on the CUDA runtime, with every return code checked.
#include "cuda/runtime.hpp"

#include <cstring>
#include <set>
#include <typeinfo>

#include "core/fail.hpp"

namespace lockstep::cuda {
namespace {

using OwnedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int gpu) : gpu_(gpu) {
    cudaEvent_t event = nullptr;
    check(watched<cudaEventCreateWithFlags>(&event, cudaEventDisableTiming), "making an event");
    event_.reset(event);
  }

  bool done() override {
    make_current(gpu_);  // A thread's first call would otherwise make a context on GPU 0.
    const cudaError_t status = watched<cudaEventQuery>(event_.get());
    if (status == cudaErrorNotReady) {
      static_cast<void>(cudaGetLastError());  // The next launch must not take it for its own.
      return false;
    }
    check(status, "waiting for the GPU");
    return true;
  }

  static cudaEvent_t of(Event& event) { return dynamic_cast<CudaEvent&>(event).event_.get(); }

 private:
  int gpu_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaGraph final : public CapturedGraph {
 public:
  CudaGraph(int gpu, const OwnedGraph& graph) : gpu_(gpu) {
    cudaGraphExec_t executable = nullptr;
    check(watched<cudaGraphInstantiate>(&executable, graph.get(), 0), "preparing a captured step");
    executable_.reset(executable);
  }

  void replay(Stream& stream) override {
    make_current(gpu_);
    check(watched<cudaGraphLaunch>(executable_.get(), static_cast<cudaStream_t>(stream.native())),
          "replaying a captured step");
  }

 private:
  int gpu_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(int gpu) : gpu_(gpu) {
    cudaStream_t stream = nullptr;
    check(watched<cudaStreamCreateWithFlags>(&stream, cudaStreamNonBlocking), "making a stream");
    stream_.reset(stream);
  }

  void run(Kernel& kernel, Launch launch) override {
    launch.stream = current();
    // CUDA loads code when it is first launched. A later launch can only spin, on a full queue.
    const bool is_first = launched_.insert(&typeid(kernel)).second;
    const BlockingCall call("the launch of a kernel", is_first ? may_compile : CallLimits{});
    kernel.run(launch);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0)
      check(watched<cudaMemcpyAsync>(to, from, bytes, cudaMemcpyDefault, current()), "copying");
  }

  void zero(void* data, std::size_t bytes) override {
    if (bytes > 0) check(watched<cudaMemsetAsync>(data, 0, bytes, current()), "zeroing memory");
  }

  void record(Event& event) override {
    check(watched<cudaEventRecord>(CudaEvent::of(event), current()), "recording an event");
  }

  void wait(Event& event) override {
    check(watched<cudaStreamWaitEvent>(current(), CudaEvent::of(event), cudaEventWaitDefault),
          "ordering two streams");
  }

  void synchronize() override {
    check(watched<cudaStreamSynchronize>(current()), "waiting for the GPU");
  }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) override {
    // In the global mode, another rank's thread could spoil the capture by allocating.
    check(watched<cudaStreamBeginCapture>(current(), cudaStreamCaptureModeThreadLocal),
          "capturing a step");
    OwnedGraph graph;
    try {
      enqueue();
    } catch (...) {
      // Frees the streams. Its own error would only follow from the one that is on its way.
      if (end_capture(graph) != cudaSuccess) static_cast<void>(cudaGetLastError());
      throw;
    }
    check(end_capture(graph), "capturing a step");
    return std::make_unique<CudaGraph>(gpu_, graph);
  }

  void* native() const override { return stream_.get(); }

 private:
  /// The handle, once its GPU is the current one.
  cudaStream_t current() const {
    make_current(gpu_);
    return stream_.get();
  }

  cudaError_t end_capture(OwnedGraph& graph) const {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = watched<cudaStreamEndCapture>(stream_.get(), &captured);
    graph.reset(captured);
    return status;
  }

  int gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::set<const std::type_info*> launched_;
};

constexpr double mebibyte = 1 << 20;

Buffer allocate_unwritten(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = watched<cudaMalloc>(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    std::size_t free = 0;
    std::size_t total = 0;
    check(watched<cudaMemGetInfo>(&free, &total), "measuring free memory");
    reject(
        "the GPU has too little memory: {:.0f} MiB more are needed, and {:.0f} of its {:.0f} MiB "
        "are free.\nLower the batch size, or end the other programs on this GPU.",
        bytes / mebibyte, free / mebibyte, total / mebibyte);
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(data), bytes, Destroy<cudaFree>{}};
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  // Clears the error, which the next launch would otherwise report too.
  static_cast<void>(cudaGetLastError());
  fail("CUDA failed while {}: {} ({}).\n{}", doing, cudaGetErrorString(status),
       cudaGetErrorName(status),
       status == cudaErrorMemoryAllocation
           ? "Lower the batch size, or end the other programs on this GPU."
           : "The cause may be earlier work: compute-sanitizer finds it, and nvidia-smi -q shows "
             "a faulty GPU.");
}

void make_current(int gpu) {
  check(watched<cudaSetDevice>(gpu), "choosing the GPU");
}

std::unique_ptr<Stream> make_stream(int gpu) {
  make_current(gpu);
  return std::make_unique<CudaStream>(gpu);
}

std::unique_ptr<Event> make_event(int gpu) {
  make_current(gpu);
  return std::make_unique<CudaEvent>(gpu);
}

// Non-blocking streams wait for no other, so the writes must be over before they get the memory.
// The thread's own stream does them, since the legacy one may not be used while others capture.

Buffer allocate(std::size_t bytes) {
  if (bytes == 0) return {};
  Buffer buffer = allocate_unwritten(bytes);
  check(watched<cudaMemsetAsync>(buffer.data(), 0, bytes, cudaStreamPerThread), "zeroing memory");
  check(watched<cudaStreamSynchronize>(cudaStreamPerThread), "zeroing memory");
  return buffer;
}

Buffer upload(std::span<const std::byte> content) {
  if (content.empty()) return {};
  Buffer buffer = allocate_unwritten(content.size());
  check(watched<cudaMemcpyAsync>(buffer.data(), content.data(), content.size(), cudaMemcpyDefault,
                                 cudaStreamPerThread),
        "uploading a table");
  check(watched<cudaStreamSynchronize>(cudaStreamPerThread), "uploading a table");
  return buffer;
}

Buffer allocate_pinned(std::size_t bytes) {
  if (bytes == 0) return {};
  void* data = nullptr;
  const cudaError_t status = watched<cudaHostAlloc>(&data, bytes, cudaHostAllocPortable);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    reject(
        "the host cannot pin {:.0f} MiB of memory for the GPU.\n"
        "Lower the batch size, or give the job more memory.",
        bytes / mebibyte);
  }
  check(status, "pinning host memory");
  std::memset(data, 0, bytes);
  return {static_cast<std::byte*>(data), bytes, Destroy<cudaFreeHost>{}};
}

}  // namespace lockstep::cuda
