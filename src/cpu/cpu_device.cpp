// The CPU as a Device. Its memory is the host's, and its streams run each kernel at once.
#include "cpu/cpu_device.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>
#include <string>
#include <variant>

#include "core/fail.hpp"
#include "core/system.hpp"
#include "cpu/amx/gemm.hpp"
#include "cpu/composed.hpp"
#include "cpu/intrinsics.hpp"
#include "cpu/kernels.hpp"
#include "cpu/simd.hpp"
#include "cpu/spin_throttle.hpp"
#include "device/addend.hpp"

namespace lockstep::cpu {
namespace {

template <class Body>
double best_seconds(int tries, const Body& body) {
  using Clock = std::chrono::steady_clock;
  double best = std::numeric_limits<double>::infinity();
  for (; tries > 0; --tries) {
    const Clock::time_point begin = Clock::now();
    body();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - begin).count());
  }
  return best;
}

/// Times a loop of multiply-adds, with enough independent chains to fill the pipelines.
double peak_gflops(Threads threads) {
  constexpr int chains = 12;
  constexpr int rounds = 500'000;
  const double seconds = best_seconds(16, [&] {
    threads.split(threads.count(), 1, [](Range /*share*/, int /*thread*/) {
      // The compiler may neither know the operands nor drop the results.
      volatile float opaque = 0.5F;
      const Floats half = splat(opaque);
      std::array<Floats, chains> sums{};
      for (Floats& sum : sums) sum += opaque;
      for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
        for (Floats& sum : sums) sum = sum * half + half;
      }
      for (const Floats& sum : sums) opaque = sum[0] * sum[lanes - 1];
    });
  });
  return 2e-9 * lanes * chains * rounds * threads.count() / seconds;
}

/// Reads and writes each element of an array that is larger than a rank's share of any cache.
double memory_gb_per_second(Threads threads) {
  const Buffer buffer = Buffer::host(std::size_t{128} << 20);
  auto* const values = buffer.as<float>();
  const auto vectors = static_cast<std::int64_t>(buffer.bytes() / sizeof(Floats));
  const double seconds = best_seconds(4, [&] {
    threads.split(vectors, 1, [&](Range share, int /*thread*/) {
      for (float* at = values + share.begin * lanes; at < values + share.end * lanes; at += lanes) {
        store(at, load(at) + 1);
      }
    });
  });
  return 2e-9 * static_cast<double>(buffer.bytes()) / seconds;
}

/// A stream that runs each call before it returns, so there is never anything to wait for.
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

template <class Spec>
concept HasKernel = requires(Spec spec, Operands operands, Threads threads) {
  cpu::prepare(spec, operands, threads);
};

class CpuDevice final : public Device {
 public:
  /// AMX's self-check runs here, so that no kernel has to wait or allocate for it.
  CpuDevice(int threads, Precision precision)
      : threads_(threads), precision_(precision), has_amx_(amx::trusted()) {}

  DeviceKind kind() const override { return DeviceKind::cpu; }
  Precision precision() const override { return precision_; }
  bool asynchronous() const override { return false; }
  std::string identity() const override { return "cpu"; }
  std::string description() const override {
    return fmt::format("cpu ({}{}{})", isa::name, has_amx_ ? ", amx" : "",
                       precision_ == Precision::bf16 ? ", bf16" : "");
  }
  PeakRates measure_peak_rates() override {
    return {peak_gflops(threads_), memory_gb_per_second(threads_)};
  }

  std::size_t available_bytes() const override { return available_host_memory(); }
  Buffer allocate(std::size_t bytes) override { return Buffer::host(bytes); }
  Buffer allocate_staging(std::size_t bytes) override { return Buffer::host(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CpuStream>(threads_); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<CpuEvent>(); }

  bool offers(const kernels::Spec& spec) const override {
    return !has_addend(spec) &&
           std::visit([]<class Spec>(const Spec&) { return HasKernel<Spec>; }, spec);
  }

  std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) override {
    if (auto composed = compose(spec, operands, *this)) return composed;
    return std::visit(
        [&]<class Spec>(const Spec& one) -> std::unique_ptr<Kernel> {
          if constexpr (HasKernel<Spec>) return cpu::prepare(one, operands, threads_);
          fail("a model was recorded with a kernel that the CPU does not offer");
        },
        spec);
  }

 private:
  Threads threads_;
  Precision precision_;
  bool has_amx_;
};

}  // namespace

std::unique_ptr<Device> make_device(int threads, Precision precision) {
  if (threads < 1) reject("a rank cannot compute on {} threads; ask for at least 1", threads);
  return std::make_unique<CpuDevice>(threads, precision);
}

}  // namespace lockstep::cpu
