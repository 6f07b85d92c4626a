// The kernels of linear layers and of batched matmul.
#include "cpu/gemm/gemm.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"

namespace lockstep::cpu {
namespace {

/// A GEMM whose addresses come with each launch: a, b, bias?, residual? -> c.
struct Unbound {
  MixedGemm bind(const Launch& launch) const {
    MixedGemm bound = gemm;
    bound.a.data = types.input(launch, 0);
    bound.b.data = types.input(launch, 1);
    bound.c.data = types.output(launch, 0);
    if (bias) bound.bias = launch.input(2);
    if (residual) bound.addend = types.input(launch, bias ? 3 : 2);
    return bound;
  }

  MixedGemm gemm;
  OperandTypes types;
  bool bias = false;
  bool residual = false;
};

std::unique_ptr<Kernel> gemm_kernel(const Unbound& product, Threads threads) {
  return make_kernel(threads.count() * gemm_scratch_bytes, [=](const Launch& launch) {
    multiply(product.bind(launch), launch.scratch, threads);
  });
}

/// A Linear of few rows with w [out, in]. Packing would have to transpose all of w for little work,
/// so this computes y transposed, as w times x transposed, and transposes the much smaller x and y.
class ShortLinear final : public KernelWithScratch {
 public:
  ShortLinear(Unbound product, Threads threads) : product_(std::move(product)), threads_(threads) {}

  static bool suits(const MixedGemm& gemm) {
    return !gemm.b.columns.contiguous() && gemm.m <= 128 &&
           2 * std::max<std::int64_t>(gemm.m, lanes) <= std::min(gemm.k, gemm.n) &&
           (gemm.m <= lanes || gemm.m % lanes == 0);
  }

  void run(const Launch& launch) override {
    const MixedGemm gemm = product_.bind(launch);
    const Matrix<float> transposed = row_major(transposed_.in(launch), gemm.m);
    multiply({gemm.n, gemm.m, gemm.k, gemm.b.transposed(), gemm.a.transposed(), transposed},
             packing_.in(launch), threads_);
    const Matrix<float> sums = row_major(sums_.in(launch), gemm.n);
    copy(transposed.transposed(), sums, gemm.m, gemm.n);
    finish(gemm, sums);
  }

 private:
  Unbound product_;
  Threads threads_;
  ScratchArrays transposed_ = reserve(product_.gemm.m * product_.gemm.n);
  ScratchArrays sums_ = reserve(product_.gemm.m * product_.gemm.n);
  ScratchArrays packing_ = reserve(gemm_scratch_bytes / sizeof(float), threads_.count());
};

/// The matrix at `index` of a stack of matrices [rows, columns], which may be stored transposed.
View<ConstReals> matrix_at(ConstReals stack, std::int64_t index, std::int64_t rows,
                           std::int64_t columns, bool transposed) {
  const ConstReals data = stack + index * rows * columns;
  return transposed ? row_major(data, rows).transposed() : row_major(data, columns);
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Linear& spec, const Operands& operands,
                                Threads threads) {
  const Shape& x = operands.inputs[0].shape;
  const std::int64_t in = x[-1];
  const std::int64_t out = operands.outputs[0].shape[-1];
  const MixedGemm gemm{
      .m = Rows(x).count,
      .n = out,
      .k = in,
      .a = {.rows = {in}},
      .b = {.rows = {spec.inputs_first ? out : 1}, .columns = {spec.inputs_first ? 1 : in}},
      .c = {.rows = {out}},
      .relu = spec.relu};
  const Unbound product{gemm, OperandTypes(operands), spec.bias, spec.residual};
  if (ShortLinear::suits(gemm)) return std::make_unique<ShortLinear>(product, threads);
  return gemm_kernel(product, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts&, const Operands& operands,
                                Threads threads) {
  const Shape& a = operands.inputs[0].shape;
  const std::int64_t m = a[-1];
  const std::int64_t n = operands.inputs[1].shape[-1];
  const MixedGemm gemm{.m = m,
                       .n = n,
                       .k = Rows(a).count,
                       .a = {.rows = {1}, .columns = {m}},
                       .b = {.rows = {n}},
                       .c = {.rows = {n}}};
  return gemm_kernel({gemm, OperandTypes(operands)}, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::MatMul& spec, const Operands& operands,
                                Threads threads) {
  const Shape& y = operands.outputs[0].shape;
  const std::int64_t count = y.slice(0, y.rank() - 2).elements();
  const std::int64_t m = y[-2];
  const std::int64_t n = y[-1];
  const std::int64_t k = operands.inputs[0].shape[spec.transpose_a ? -2 : -1];
  const OperandTypes types(operands);
  return make_kernel(threads.count() * gemm_scratch_bytes, [=](const Launch& launch) {
    const auto gemm_at = [&](std::int64_t index) {
      return MixedGemm{.m = m,
                       .n = n,
                       .k = k,
                       .a = matrix_at(types.input(launch, 0), index, m, k, spec.transpose_a),
                       .b = matrix_at(types.input(launch, 1), index, k, n, spec.transpose_b),
                       .c = row_major(types.output(launch, 0) + index * m * n, n)};
    };
    // Each thread gets the same number of whole GEMMs, and all threads share each of the remaining
    // ones.
    const std::int64_t whole = count - count % threads.count();
    threads.split(whole, grain_for(m * n * k), [&](Range share, int thread) {
      void* scratch = static_cast<std::byte*>(launch.scratch) + thread * gemm_scratch_bytes;
      for (std::int64_t index = share.begin; index < share.end; ++index)
        multiply(gemm_at(index), scratch);
    });
    for (std::int64_t index = whole; index < count; ++index)
      multiply(gemm_at(index), launch.scratch, threads);
  });
}

}  // namespace lockstep::cpu
