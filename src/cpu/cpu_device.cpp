#include "cpu/cpu_device.hpp"

#include <cstring>
#include <string>
#include <variant>

#include <oneapi/dnnl/dnnl.h>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "cpu/amx/self_check.hpp"
#include "cpu/ceilings.hpp"
#include "cpu/intrinsics.hpp"
#include "cpu/kernels.hpp"
#include "cpu/norms.hpp"
#include "cpu/products.hpp"
#include "cpu/spin_throttle.hpp"
#include "cpu/stacked_products.hpp"

namespace lockstep::cpu {
namespace {

/// Does its work at once, so there is never anything to wait for.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(Threads threads) : threads_(threads) {}

  void run(Kernel& kernel, Launch launch) override {
    throttle_spinning(threads_);
    kernel.run(launch);
  }
  // An empty buffer is a null pointer, which memcpy and memset may not be given.
  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void zero(void* data, std::size_t bytes) override {
    if (bytes > 0) std::memset(data, 0, bytes);
  }
  void record(Event& /*event*/) override {}
  void wait(Event& /*event*/) override {}
  void synchronize() override {}
  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& /*enqueue*/) override {
    fail("a CPU's stream cannot capture");
  }

 private:
  Threads threads_;
};

class CpuEvent final : public Event {
 public:
  bool done() override { return true; }
};

class CpuDevice final : public Device {
 public:
  /// AMX checks itself here, so that no kernel has to wait or allocate for that.
  explicit CpuDevice(int threads) : threads_(threads), has_amx_(amx::trusted()) {}

  DeviceKind kind() const override { return DeviceKind::cpu; }
  Precision precision() const override { return Precision::fp32; }
  bool asynchronous() const override { return false; }
  std::string identity() const override { return "cpu"; }
  std::string description() const override {
    return fmt::format("cpu ({}{})", isa::name, has_amx_ ? ", amx" : "");
  }
  Ceilings measure_ceilings() override { return cpu::measure_ceilings(threads_); }

  std::size_t available_bytes() const override { return available_host_memory(); }
  Buffer allocate(std::size_t bytes) override { return Buffer::host(bytes); }
  Buffer allocate_staging(std::size_t bytes) override { return Buffer::host(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CpuStream>(threads_); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }

  std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) override {
    return std::visit([&](const auto& one) { return cpu::prepare(one, operands, threads_); }, spec);
  }

 private:
  Threads threads_;
  bool has_amx_;
};

}  // namespace

std::unique_ptr<Device> make_device(int threads) {
  if (threads < 1) reject("a rank cannot compute on {} threads; ask for at least 1", threads);
  return std::make_unique<CpuDevice>(threads);
}

std::optional<std::string> amx_fault() {
  return amx::fault();
}

int library_instructions() {
  return dnnl_get_effective_cpu_isa();
}

}  // namespace lockstep::cpu
