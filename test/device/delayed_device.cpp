#include "device/delayed_device.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include <sys/mman.h>

#include <lockstep/core/random.hpp>

#include "core/fail.hpp"
#include "cpu/cpu_device.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::test {
namespace {

using Task = std::function<void()>;

/// Pairs each block of real memory with as many addresses that nothing may touch.
class HiddenMemory {
 public:
  Buffer allocate(std::size_t bytes) {
    if (bytes == 0) return {};
    void* mapped = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) fail("cannot map {} bytes", bytes);
    auto* fake = static_cast<std::byte*>(mapped);
    const std::lock_guard lock(mutex_);
    blocks_[fake] = Buffer::host(bytes);
    return {fake, bytes, [this, bytes](std::byte* block) {
              const std::lock_guard relock(mutex_);
              blocks_.erase(block);
              munmap(block, bytes);
            }};
  }

  /// The memory behind a device address. Any other address stays as it is.
  template <class Void>
  Void* real(Void* address) const {
    const auto* byte = static_cast<const std::byte*>(address);
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(byte);
    if (block == blocks_.begin()) return address;
    --block;
    const bool inside = std::less<>()(byte, block->first + block->second.bytes());
    return inside ? block->second.data() + (byte - block->first) : address;
  }

  /// The same for a kernel's operand, which must not be the host's.
  template <class Void>
  Void* operand(Void* address) const {
    Void* result = real(address);
    if (result == address) fail("a kernel was given memory that is not the device's");
    return result;
  }

 private:
  mutable std::mutex mutex_;
  std::map<const std::byte*, Buffer> blocks_;
};

/// How many tasks of each stream in a capture come before some point of it.
using Past = std::map<const Stream*, int>;

struct Shared {
  DelayedOptions options;
  HiddenMemory memory;
  std::atomic<int> streams = 0;
  std::atomic<bool> capturing = false;
  /// The capture so far, in an order that its events allow, and the past of each stream in it.
  std::vector<Task> captured;
  std::map<const Stream*, Past> pasts;

  template <class Void>
  Void* operand(Void* address) const {
    return options.readable ? address : memory.operand(address);
  }
  void create(std::string_view what) const {
    forbid_in_capture(what);
    ++options.log->creations;
  }
  void forbid_in_capture(std::string_view what) const {
    if (capturing) fail("{} during a capture", what);
  }
};

struct DelayedEvent final : Event {
  bool done() override {
    if (!past.empty()) fail("the host asked for an event of a capture");
    return *reached;
  }
  /// A new one for each recording, since a wait is for the one before it.
  std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(true);
  /// Empty unless it was last recorded in a capture.
  Past past;
};

/// Marks the one kind of kernel whose operands need not be aligned.
class MapKernel final : public Kernel {
 public:
  explicit MapKernel(std::unique_ptr<Kernel> map) : map_(std::move(map)) {}
  std::size_t scratch_bytes() const override { return map_->scratch_bytes(); }
  void run(const Launch& launch) override { map_->run(launch); }

 private:
  std::unique_ptr<Kernel> map_;
};

class DelayedStream final : public Stream {
 public:
  explicit DelayedStream(Shared& shared)
      : shared_(shared),
        random_(shared.options.seed, Purpose::named("pauses"), 0, shared.streams++),
        thread_([this](const std::stop_token& stop) { work(stop); }) {}

  void run(Kernel& kernel, Launch launch) override {
    std::vector inputs(launch.inputs.begin(), launch.inputs.end());
    std::vector outputs(launch.outputs.begin(), launch.outputs.end());
    const bool needs_alignment =
        shared_.options.checks_alignment && dynamic_cast<MapKernel*>(&kernel) == nullptr;
    for (const void*& input : inputs) {
      if (needs_alignment && reinterpret_cast<std::uintptr_t>(input) % 64 != 0) {
        fail("a kernel was given an input that is not aligned");
      }
      input = shared_.operand(input);
    }
    for (void*& output : outputs) output = shared_.operand(output);
    void* scratch = kernel.scratch_bytes() > 0 ? shared_.operand(launch.scratch) : nullptr;
    push([&kernel, inputs, outputs, scratch] { kernel.run({inputs, outputs, scratch}); });
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    push([to = shared_.memory.real(to), from = shared_.memory.real(from), bytes] {
      std::memcpy(to, from, bytes);
    });
  }
  void zero(void* data, std::size_t bytes) override {
    if (bytes == 0) return;
    push([data = shared_.operand(data), bytes] { std::memset(data, 0, bytes); });
  }

  void record(Event& event) override {
    auto& delayed = static_cast<DelayedEvent&>(event);
    delayed.past = shared_.capturing ? past() : Past{};
    if (shared_.capturing) return;
    auto& reached = delayed.reached;
    reached = std::make_shared<std::atomic<bool>>(false);
    push([reached] {
      *reached = true;
      reached->notify_all();
    });
  }
  void wait(Event& event) override {
    const auto& delayed = static_cast<DelayedEvent&>(event);
    if (delayed.past.empty() == shared_.capturing) fail("an event crosses the edge of a capture");
    if (!shared_.capturing) return push([reached = delayed.reached] { reached->wait(false); });
    Past& own = shared_.pasts[this];
    for (const auto& [stream, tasks] : delayed.past) own[stream] = std::max(own[stream], tasks);
  }
  void synchronize() override {
    shared_.forbid_in_capture("a wait by the host");
    ++shared_.options.log->synchronizations;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }

  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& enqueue) override {
    struct Tasks final : CapturedGraph {
      void replay(Stream& stream) override {
        auto& delayed = static_cast<DelayedStream&>(stream);
        ++delayed.shared_.options.log->replays;
        for (const Task& task : tasks) delayed.push(task);
      }
      std::vector<Task> tasks;
    };
    ++shared_.options.log->captures;
    shared_.capturing = true;
    shared_.pasts = {{this, {{this, 0}}}};
    try {
      enqueue();
    } catch (...) {
      shared_.capturing = false;
      shared_.captured.clear();
      throw;
    }
    shared_.capturing = false;
    for (auto& [stream, its_past] : shared_.pasts) {
      if (past()[stream] < its_past[stream]) fail("a stream has not joined the capture again");
    }
    auto recording = std::make_unique<Tasks>();
    recording->tasks = std::exchange(shared_.captured, {});
    return recording;
  }

  void* native() const override { return static_cast<Stream*>(const_cast<DelayedStream*>(this)); }

  void retain(const std::shared_ptr<void>& object) {
    if (shared_.capturing) shared_.captured.emplace_back([object] {});
  }

 private:
  Past& past() {
    if (!shared_.pasts.contains(this)) fail("a stream has not forked from the capture");
    return shared_.pasts.at(this);
  }

  void push(Task task) {
    if (shared_.capturing) {
      ++past()[this];
      return shared_.captured.push_back(std::move(task));
    }
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(task));
    changed_.notify_all();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (std::int64_t count = 0; changed_.wait(lock, stop, [&] { return !queue_.empty(); });
         ++count) {
      const Task& task = queue_.front();
      lock.unlock();
      // Mostly none, and now and then long enough for the host to get a whole step ahead.
      const std::int64_t dice = random_.below(32, count);
      if (dice < 4) std::this_thread::sleep_for(std::chrono::microseconds(dice == 0 ? 3000 : 100));
      task();
      lock.lock();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  Shared& shared_;
  Random random_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Task> queue_;
  std::jthread thread_;
};

class DelayedDevice final : public Device {
 public:
  explicit DelayedDevice(const DelayedOptions& options) : shared_{options} {}

  DeviceKind kind() const override { return shared_.options.kind; }
  Precision precision() const override { return Precision::fp32; }
  bool asynchronous() const override { return true; }
  std::string identity() const override { return shared_.options.identity; }
  std::string description() const override { return "delayed " + cpu_->description(); }
  std::size_t available_bytes() const override { return cpu_->available_bytes(); }

  Buffer allocate(std::size_t bytes) override {
    shared_.create("an allocation");
    return shared_.options.readable ? Buffer::host(bytes) : shared_.memory.allocate(bytes);
  }
  Buffer allocate_staging(std::size_t bytes) override {
    shared_.create("an allocation");
    return Buffer::host(bytes);
  }
  std::unique_ptr<Stream> make_stream() override {
    shared_.create("a new stream");
    return std::make_unique<DelayedStream>(shared_);
  }
  std::unique_ptr<Event> make_event() override {
    shared_.create("a new event");
    return std::make_unique<DelayedEvent>();
  }
  std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) override {
    shared_.create("preparing a kernel");
    std::unique_ptr<Kernel> kernel = cpu_->prepare(spec, operands);
    if (!std::holds_alternative<kernels::Map>(spec)) return kernel;
    return std::make_unique<MapKernel>(std::move(kernel));
  }

 private:
  Shared shared_;
  std::unique_ptr<Device> cpu_ = cpu::make_device(1);
};

}  // namespace

void retain_in_capture(Stream& stream, const std::shared_ptr<void>& object) {
  dynamic_cast<DelayedStream&>(stream).retain(object);
}

std::unique_ptr<Device> make_delayed_device(const DelayedOptions& options) {
  return std::make_unique<DelayedDevice>(options);
}

}  // namespace lockstep::test
