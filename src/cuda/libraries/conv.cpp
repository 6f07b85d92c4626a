// Convolutions on cuDNN, which takes all three tensors channels-last and of one type. An x or a w
// that is given otherwise, or that gains channels for the tensor cores, goes through scratch
// memory.
#include "cuda/libraries/conv.hpp"

#include <memory>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "cuda/kernels.hpp"
#include "cuda/libraries/glue.hpp"
#include "cuda/libraries/libraries.hpp"
#include "cuda/libraries/weight_gradient.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {
namespace {

/// This many weights make 1,024 tiles of 32 x 32. That gives each multiprocessor of a large GPU
/// several, without splitting any sum.
constexpr std::int64_t enough_weights = std::int64_t{1} << 20;

/// Whether cuDNN needs a copy of an x or a w, which has these sizes in the convolution.
bool is_staged(const TensorType& given, const Convolution& convolution, const Sizes& computed) {
  return !is_channels_last(given) || given.dtype != convolution.dtype ||
         given.shape[1] != computed[1];
}

/// The base of the three passes, which stages their operands for cuDNN.
class ConvKernel : public KernelWithScratch {
 protected:
  /// One of x and w, or its gradient.
  struct Operand {
    TensorType given;
    Matrix computed;
    /// Where it is computed on, if not in place.
    std::optional<Part> copy;
  };

  ConvKernel(ConvProblem problem, Libraries& libraries)
      : problem_(std::move(problem)),
        handle_(libraries.cudnn()),
        plan_(problem_, gpu_of(handle_)) {}

  const Convolution& convolution() const { return problem_.convolution; }

  Operand reserve_operand(const TensorType& given, const Sizes& computed) {
    Operand operand{given, pixels(convolution().dtype, computed)};
    if (is_staged(given, convolution(), computed)) operand.copy = reserve(operand.computed.bytes());
    return operand;
  }

  /// An input, as cuDNN takes it.
  static const void* staged(const Launch& launch, std::size_t input, const Operand& operand) {
    if (!operand.copy) return launch.inputs[input];
    void* copy = operand.copy->in(launch);
    to_channels_last(launch, operand.given, launch.inputs[input], operand.computed, copy);
    return copy;
  }

  /// Where cuDNN writes the first output.
  static void* result(const Launch& launch, const Operand& operand) {
    return operand.copy ? operand.copy->in(launch) : launch.outputs[0];
  }

  const ConvProblem problem_;
  cudnnHandle_t handle_;
  ConvPlan plan_;
};

class ConvForward final : public ConvKernel {
 public:
  ConvForward(const kernels::Conv& spec, const Operands& operands, Libraries& libraries)
      : ConvKernel(problem_of(spec, operands, libraries.precision()), libraries),
        spec_(spec),
        x_(reserve_operand(operands.inputs[0], convolution().x)),
        w_(reserve_operand(operands.inputs[1], convolution().w)),
        y_(pixels(convolution().dtype, convolution().y)),
        workspace_(reserve(plan_.workspace_bytes())) {}

  void run(const Launch& launch) override {
    const void* x = staged(launch, 0, x_);
    const void* w = staged(launch, 1, w_);
    void* y = launch.outputs[0];
    plan_.run(handle_, launch, x, w, y, workspace_.in(launch));
    const Epilogue epilogue{.bias = spec_.bias ? launch.input(2) : nullptr, .relu = spec_.relu};
    if (!epilogue.does_nothing()) copy_matrix(launch, y_, y, y_, y, epilogue);
  }

 private:
  kernels::Conv spec_;
  Operand x_;
  Operand w_;
  Matrix y_;
  Part workspace_;
};

/// cuDNN adds the addend, unless dx is staged. Then the copy out of scratch memory does.
class ConvBackwardData final : public ConvKernel {
 public:
  ConvBackwardData(const kernels::ConvBackwardData& spec, const Operands& operands,
                   Libraries& libraries)
      : ConvKernel(problem_of(spec, operands, libraries.precision()), libraries),
        has_addend_(spec.accumulates),
        dx_(reserve_operand(operands.outputs[0], convolution().x)),
        w_(reserve_operand(operands.inputs[1], convolution().w)),
        workspace_(reserve(plan_.workspace_bytes())) {}

  void run(const Launch& launch) override {
    const void* addend = has_addend_ ? launch.inputs[2] : nullptr;
    void* dx = result(launch, dx_);
    if (problem_.accumulates && addend != dx)
      copy_matrix(launch, dx_.computed, addend, dx_.computed, dx);
    plan_.run(handle_, launch, dx, staged(launch, 1, w_), launch.inputs[0], workspace_.in(launch));
    if (!dx_.copy) return;
    const Matrix unpadded{dx_.given.dtype, dx_.computed.rows, dx_.given.shape[1]};
    copy_matrix(launch, dx_.computed, dx, unpadded, launch.outputs[0], {.residual = addend});
  }

 private:
  bool has_addend_;
  Operand dx_;
  Operand w_;
  Part workspace_;
};

/// cuDNN's tuned engines want one type for all three tensors. So in bf16 they sum each element of
/// dw in f32 and then round it once, as under PyTorch's autocast. Our split-K kernel keeps it f32.
class ConvBackwardWeights final : public ConvKernel {
 public:
  ConvBackwardWeights(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                      Libraries& libraries)
      : ConvKernel(problem_of(spec, operands, libraries.precision()), libraries),
        x_(reserve_operand(operands.inputs[0], convolution().x)),
        filter_channels_(operands.outputs[0].shape[1]) {
    if (uses_own_split_k(problem_, plan_.engine())) {
      workspace_ = reserve(split_.emplace(convolution()).workspace_bytes());
    } else {
      workspace_ = reserve(plan_.workspace_bytes());
      dw_ = reserve_operand(operands.outputs[0], convolution().w);
    }
    if (!spec.bias) return;
    const Matrix dy = pixels(convolution().dtype, convolution().y);
    sum_pixels_ = prepare(kernels::SumAxis{.inner = dy.columns},
                          {{{dy.dtype, {dy.rows, dy.columns}}}, {operands.outputs[1]}});
    sum_scratch_ = reserve(sum_pixels_->scratch_bytes());
  }

  void run(const Launch& launch) override {
    const void* x = staged(launch, 0, x_);
    const void* dy = launch.inputs[1];
    if (split_) {
      sum_weight_gradient(launch, *split_, x, dy, workspace_.in(launch), filter_channels_,
                          launch.output(0));
    } else {
      void* dw = result(launch, dw_);
      plan_.run(handle_, launch, x, dw, dy, workspace_.in(launch));
      if (dw_.copy) unpack_filters(launch, convolution(), filter_channels_, dw, launch.output(0));
    }
    if (!sum_pixels_) return;
    sum_pixels_->run({launch.inputs.subspan(1), launch.outputs.subspan(1), sum_scratch_.in(launch),
                      launch.stream});
  }

 private:
  Operand x_;
  std::int64_t filter_channels_;
  std::optional<SplitK> split_;
  Operand dw_;
  Part workspace_;
  std::unique_ptr<Kernel> sum_pixels_;
  Part sum_scratch_;
};

}  // namespace

ConvProblem problem_of(const kernels::Conv& spec, const Operands& operands, Precision precision) {
  return {as_computed(operands.inputs[0], operands.outputs[0], spec.window, spec.groups, precision),
          ConvPass::y, precision};
}

ConvProblem problem_of(const kernels::ConvBackwardData& spec, const Operands& operands,
                       Precision precision) {
  const TensorType& dx = operands.outputs[0];
  // The copy out of scratch memory only drops channels.
  if (!is_channels_last(dx) || dx.dtype != operands.inputs[0].dtype)
    fail("a convolution's data gradient must be an image of its input's type");
  ConvProblem problem{as_computed(dx, operands.inputs[0], spec.window, spec.groups, precision),
                      ConvPass::dx, precision};
  problem.accumulates =
      spec.accumulates && !is_staged(dx, problem.convolution, problem.convolution.x);
  return problem;
}

ConvProblem problem_of(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                       Precision precision) {
  return {as_computed(operands.inputs[0], operands.inputs[1], spec.window, spec.groups, precision),
          ConvPass::dw, precision};
}

bool uses_own_split_k(const ConvProblem& problem, const Engine& engine) {
  if (problem.pass != ConvPass::dw) return false;
  if (engine.is_last_resort()) return true;
  if (engine.uses_tensor_cores() || engine.splits_sums()) return false;
  const SplitK split(problem.convolution);
  return split.weights() < enough_weights && split.slices > 1;
}

std::unique_ptr<Kernel> prepare(const kernels::Conv& spec, const Operands& operands,
                                Libraries& libraries) {
  return std::make_unique<ConvForward>(spec, operands, libraries);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData& spec, const Operands& operands,
                                Libraries& libraries) {
  return std::make_unique<ConvBackwardData>(spec, operands, libraries);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                                Libraries& libraries) {
  return std::make_unique<ConvBackwardWeights>(spec, operands, libraries);
}

}  // namespace lockstep::cuda
