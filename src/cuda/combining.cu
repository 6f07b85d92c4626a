#include "cuda/kernels.hpp"
#include "cuda/threads.cuh"
#include "device/formulas/grid.hpp"

namespace lockstep::cuda {
namespace {

template <class T>
std::unique_ptr<Kernel> add_on_grid(kernels::AddOnGrid spec, std::int64_t count) {
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<T>(0);
    auto* sum = launch.output<double>(0);
    for_each(launch, count, [=] __device__(std::int64_t index) {
      const double rounded = formulas::on_grid(x[index], spec.grid.step, spec.grid.limit);
      sum[index] = spec.begins ? rounded : sum[index] + rounded;
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid& spec, const Operands& operands) {
  const TensorType& x = operands.inputs[0];
  return x.dtype == DType::f64 ? add_on_grid<double>(spec, x.shape.elements())
                               : add_on_grid<float>(spec, x.shape.elements());
}

std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat&, const Operands& operands) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const auto* x = launch.input<double>(0);
    float* y = launch.output(0);
    for_each(launch, count,
             [=] __device__(std::int64_t index) { y[index] = static_cast<float>(x[index]); });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Scale&, const Operands& operands) {
  const std::int64_t count = operands.inputs[0].shape.elements();
  return make_kernel([=](const Launch& launch) {
    const float* x = launch.input(0);
    const float* factor = launch.input(1);
    float* y = launch.output(0);
    for_each(launch, count, [=] __device__(std::int64_t index) { y[index] = *factor * x[index]; });
  });
}

}  // namespace lockstep::cuda
