#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/formulas/grid.hpp"

namespace lockstep::cpu {
namespace {

template <class T, bool begins>
std::unique_ptr<Kernel> add_on_grid(kernels::Grid grid, std::int64_t count, Threads threads) {
  return make_kernel([=](const Launch& launch) {
    for_shares(threads, count, 1, [&](Range share) {
      const T* __restrict x = launch.input<T>(0);
      auto* __restrict sum = launch.output<double>(0);
      const auto [step, limit] = grid;
      for (std::int64_t index = share.begin; index < share.end; ++index) {
        const double rounded = formulas::on_grid(x[index], step, limit);
        sum[index] = begins ? rounded : sum[index] + rounded;
      }
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid& spec, const Operands& operands,
                                Threads threads) {
  const TensorType& x = operands.inputs[0];
  const auto make = x.dtype == DType::f64
                        ? (spec.begins ? add_on_grid<double, true> : add_on_grid<double, false>)
                        : (spec.begins ? add_on_grid<float, true> : add_on_grid<float, false>);
  return make(spec.grid, x.shape.elements(), threads);
}

std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat& /*spec*/, const Operands& operands,
                                Threads threads) {
  return make_kernel([=, count = operands.inputs[0].shape.elements()](const Launch& launch) {
    for_shares(threads, count, 1, [&](Range share) {
      const auto* x = launch.input<double>(0);
      float* y = launch.output(0);
      for (std::int64_t index = share.begin; index < share.end; ++index)
        y[index] = static_cast<float>(x[index]);
    });
  });
}

std::unique_ptr<Kernel> prepare(const kernels::Scale& /*spec*/, const Operands& operands,
                                Threads threads) {
  return make_kernel([=, count = operands.inputs[0].shape.elements()](const Launch& launch) {
    const auto scaled = [factor = *launch.input(1)](Floats x) { return factor * x; };
    map(threads, count, launch.output(0), scaled, launch.input(0));
  });
}

}  // namespace lockstep::cpu
