// The kernels of linear layers and of batched matmul.
#include "cpu/gemm/gemm.hpp"
#include "cpu/gemm/microkernel.hpp"
#include "cpu/kernels.hpp"
#include "cpu/loops.hpp"
#include "device/formulas/activations.hpp"

namespace lockstep::cpu {
namespace {

/// Runs a GEMM whose addresses come with each launch: a, b, bias?, residual? -> c.
class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Gemm& gemm, bool bias, bool residual, Threads threads)
      : gemm_(gemm), bias_(bias), residual_(residual), threads_(threads) {}

  std::size_t scratch_bytes() const override { return threads_.count() * gemm_scratch_bytes; }

  void run(const Launch& launch) override {
    Gemm gemm = gemm_;
    gemm.a.data = launch.input(0);
    gemm.b.data = launch.input(1);
    gemm.c.data = launch.output(0);
    if (bias_) gemm.bias = launch.input(2);
    if (residual_) gemm.addend = launch.input(bias_ ? 3 : 2);
    multiply(gemm, launch.scratch, threads_);
  }

 private:
  Gemm gemm_;
  bool bias_;
  bool residual_;
  Threads threads_;
};

/// A Linear of few rows with w [out, in]. Packing would have to transpose all of w for little work,
/// so this computes y transposed, as w times x transposed, and transposes the much smaller x and y.
class ShortLinear final : public KernelWithScratch {
 public:
  ShortLinear(const kernels::Linear& spec, std::int64_t rows, std::int64_t in, std::int64_t out,
              Threads threads)
      : spec_(spec), rows_(rows), in_(in), out_(out), threads_(threads) {}

  static bool suits(const kernels::Linear& spec, std::int64_t rows, std::int64_t in,
                    std::int64_t out) {
    return !spec.inputs_first && (rows == lanes || rows % panel_width == 0) && rows <= 128 &&
           2 * rows <= std::min(in, out);
  }

  void run(const Launch& launch) override {
    multiply({.m = out_,
              .n = rows_,
              .k = in_,
              .a = row_major(launch.input(1), in_),
              .b = row_major(launch.input(0), in_).transposed(),
              .c = row_major(transposed_.in(launch), rows_)},
             packing_.in(launch), threads_);
    // The residual may lie where y goes.
    const auto product = row_major(spec_.residual ? product_.in(launch) : launch.output(0), out_);
    copy(row_major<const float>(transposed_.in(launch), rows_).transposed(), product, rows_, out_);
    const float* bias = spec_.bias ? launch.input(2) : nullptr;
    const float* residual = spec_.residual ? launch.input(spec_.bias ? 3 : 2) : nullptr;
    const bool relu = spec_.relu;
    for (std::int64_t i = 0; i < rows_; ++i) {
      const float* row = &product(i, 0);
      float* y = launch.output(0) + i * out_;
      for_vectors({0, out_}, [=, first = i * out_](auto at) {
        Floats value = at.load(row);
        if (residual != nullptr) value += at.load(residual + first);
        if (bias != nullptr) value += at.load(bias);
        at.store(y, relu ? formulas::Relu::forward(value) : value);
      });
    }
  }

 private:
  kernels::Linear spec_;
  std::int64_t rows_, in_, out_;
  Threads threads_;
  ScratchArrays transposed_ = reserve(out_ * rows_);
  ScratchArrays product_ = reserve(spec_.residual ? out_ * rows_ : 0);
  ScratchArrays packing_ = reserve(gemm_scratch_bytes / sizeof(float), threads_.count());
};

/// The matrix at `index` of a stack of matrices [rows, columns], which may be stored transposed.
Matrix<const float> matrix_at(const float* stack, std::int64_t index, std::int64_t rows,
                              std::int64_t columns, bool transposed) {
  const float* data = stack + index * rows * columns;
  return transposed ? row_major(data, rows).transposed() : row_major(data, columns);
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Linear& spec, const Operands& operands,
                                Threads threads) {
  const Shape& x = operands.inputs[0].shape;
  const std::int64_t in = x[-1];
  const std::int64_t out = operands.outputs[0].shape[-1];
  if (ShortLinear::suits(spec, Rows(x).count, in, out))
    return std::make_unique<ShortLinear>(spec, Rows(x).count, in, out, threads);
  const Gemm gemm{
      .m = Rows(x).count,
      .n = out,
      .k = in,
      .a = {.rows = {in}},
      .b = {.rows = {spec.inputs_first ? out : 1}, .columns = {spec.inputs_first ? 1 : in}},
      .c = {.rows = {out}},
      .relu = spec.relu};
  return std::make_unique<GemmKernel>(gemm, spec.bias, spec.residual, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::SumOuterProducts&, const Operands& operands,
                                Threads threads) {
  const Shape& a = operands.inputs[0].shape;
  const std::int64_t m = a[-1];
  const std::int64_t n = operands.inputs[1].shape[-1];
  const Gemm gemm{.m = m,
                  .n = n,
                  .k = Rows(a).count,
                  .a = {.rows = {1}, .columns = {m}},
                  .b = {.rows = {n}},
                  .c = {.rows = {n}}};
  return std::make_unique<GemmKernel>(gemm, false, false, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::MatMul& spec, const Operands& operands,
                                Threads threads) {
  const Shape& y = operands.outputs[0].shape;
  const std::int64_t count = y.slice(0, y.rank() - 2).elements();
  const std::int64_t m = y[-2];
  const std::int64_t n = y[-1];
  const std::int64_t k = operands.inputs[0].shape[spec.transpose_a ? -2 : -1];
  return make_kernel(threads.count() * gemm_scratch_bytes, [=](const Launch& launch) {
    const auto gemm_at = [&](std::int64_t index) {
      return Gemm{.m = m,
                  .n = n,
                  .k = k,
                  .a = matrix_at(launch.input(0), index, m, k, spec.transpose_a),
                  .b = matrix_at(launch.input(1), index, k, n, spec.transpose_b),
                  .c = row_major(launch.output(0) + index * m * n, n)};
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
