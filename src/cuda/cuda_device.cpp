#include "cuda/cuda_device.hpp"

#include <utility>
#include <variant>

#include <fmt/core.h>

#include "core/fail.hpp"
#include "cuda/gpus.hpp"
#include "cuda/kernels.hpp"
#include "cuda/libraries/libraries.hpp"
#include "cuda/runtime.hpp"
#include "device/addend.hpp"

namespace lockstep::cuda {
namespace {

template <class Spec>
concept InLibraries = requires(Spec spec, Operands operands, Libraries& libraries) {
  cuda::prepare(spec, operands, libraries);
};

template <class Spec>
concept HandWritten = requires(Spec spec, Operands operands) {
  cuda::prepare(spec, operands);
};

template <class Spec>
std::unique_ptr<Kernel> prepare_one(const Spec& spec, const Operands& operands,
                                    Libraries& libraries) {
  if constexpr (InLibraries<Spec>) {
    return prepare(spec, operands, libraries);
  } else if constexpr (HandWritten<Spec>) {
    return prepare(spec, operands);
  } else {
    fail("a model was recorded with a kernel that a GPU does not offer");
  }
}

class CudaDevice final : public Device {
 public:
  /// The GPU must be the calling thread's current one.
  CudaDevice(Gpu gpu, Precision precision) : gpu_(std::move(gpu)), libraries_(precision) {}

  DeviceKind kind() const override { return DeviceKind::cuda; }
  Precision precision() const override { return libraries_.precision(); }
  bool asynchronous() const override { return true; }
  std::string identity() const override { return gpu_.uuid; }
  std::string description() const override { return fmt::format("cuda ({})", gpu_.name); }
  std::string software() const override {
    return fmt::format("{}, {}", cuda_versions(), Libraries::versions());
  }

  std::size_t available_bytes() const override {
    make_current(gpu_.index);
    std::size_t free = 0;
    std::size_t total = 0;
    check(watched<cudaMemGetInfo>(&free, &total), "measuring free memory");
    return free;
  }

  Buffer allocate(std::size_t bytes) override {
    make_current(gpu_.index);
    return cuda::allocate(bytes);
  }

  Buffer allocate_staging(std::size_t bytes) override {
    make_current(gpu_.index);
    return allocate_pinned(bytes);
  }

  std::unique_ptr<Stream> make_stream() override { return cuda::make_stream(gpu_.index); }
  std::unique_ptr<Event> make_event() override { return cuda::make_event(gpu_.index); }

  bool offers(const kernels::Spec& spec) const override {
    if (const auto* attention = std::get_if<kernels::Attention>(&spec))
      return attention->is_plain();
    // Without the tensor cores, no GEMM gains from another type or from padding.
    if (std::holds_alternative<kernels::PackWeights>(spec)) return precision() != Precision::fp32;
    return std::visit(
        []<class Spec>(const Spec&) { return InLibraries<Spec> || HandWritten<Spec>; }, spec);
  }

  std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) override {
    check_fused_input(spec, operands);
    make_current(gpu_.index);
    const BlockingCall call("the preparation of a kernel", may_compile);
    return std::visit([&](const auto& one) { return prepare_one(one, operands, libraries_); },
                      spec);
  }

 private:
  Gpu gpu_;
  Libraries libraries_;
};

}  // namespace

std::unique_ptr<Device> make_device(int local_rank, Precision precision) {
  const BlockingCall call("the start of cuBLASLt and cuDNN", may_compile);
  return std::make_unique<CudaDevice>(open_gpu(local_rank, precision), precision);
}

}  // namespace lockstep::cuda
