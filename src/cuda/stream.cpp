#include "cuda/stream.hpp"

#include "cuda/status.hpp"

namespace lockstep::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    event_.reset(event);
  }

  bool done() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) {
      static_cast<void>(cudaGetLastError());  // The next launch must not take it for its own.
      return false;
    }
    check(status, "waiting for the GPU");
    return true;
  }

  static cudaEvent_t of(Event& event) { return dynamic_cast<CudaEvent&>(event).event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaRecording final : public CapturedGraph {
 public:
  CudaRecording(int gpu, const Graph& graph) : gpu_(gpu) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0), "preparing a captured step");
    executable_.reset(executable);
  }

  void replay(Stream& stream) override {
    make_current(gpu_);
    check(cudaGraphLaunch(executable_.get(), static_cast<cudaStream_t>(stream.native())),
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
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    stream_.reset(stream);
  }

  void run(Kernel& kernel, Launch launch) override {
    launch.stream = current();
    kernel.run(launch);
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, current()), "copying");
  }

  void zero(void* data, std::size_t bytes) override {
    if (bytes > 0) check(cudaMemsetAsync(data, 0, bytes, current()), "zeroing memory");
  }

  void record(Event& event) override {
    check(cudaEventRecord(CudaEvent::of(event), current()), "recording an event");
  }

  void wait(Event& event) override {
    check(cudaStreamWaitEvent(current(), CudaEvent::of(event), cudaEventWaitDefault),
          "ordering two streams");
  }

  void synchronize() override { check(cudaStreamSynchronize(current()), "waiting for the GPU"); }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) override {
    // In the global mode, another rank's thread could spoil the capture by allocating.
    check(cudaStreamBeginCapture(current(), cudaStreamCaptureModeThreadLocal), "capturing a step");
    Graph graph;
    try {
      enqueue();
    } catch (...) {
      // Frees the streams. Its own error would only follow from the one that is on its way.
      if (end_capture(graph) != cudaSuccess) static_cast<void>(cudaGetLastError());
      throw;
    }
    check(end_capture(graph), "capturing a step");
    return std::make_unique<CudaRecording>(gpu_, graph);
  }

  void* native() const override { return stream_.get(); }

 private:
  /// The handle, once its GPU is the current one.
  cudaStream_t current() const {
    make_current(gpu_);
    return stream_.get();
  }

  cudaError_t end_capture(Graph& graph) const {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_.get(), &captured);
    graph.reset(captured);
    return status;
  }

  int gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace

void make_current(int gpu) {
  check(cudaSetDevice(gpu), "choosing the GPU");
}

std::unique_ptr<Stream> make_stream(int gpu) {
  make_current(gpu);
  return std::make_unique<CudaStream>(gpu);
}

std::unique_ptr<Event> make_event(int gpu) {
  make_current(gpu);
  return std::make_unique<CudaEvent>();
}

}  // namespace lockstep::cuda
