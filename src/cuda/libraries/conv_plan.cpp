#include "cuda/libraries/conv_plan.hpp"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace lockstep::cuda {
namespace {

constexpr std::int64_t x_id = 1;
constexpr std::int64_t w_id = 2;
constexpr std::int64_t y_id = 3;

/// An engine's workspace may exceed the first limit only if no engine fits within it. Good engines
/// often copy x and y into another layout, so that limit grows with them.
std::array<std::int64_t, 2> workspace_limits(const Convolution& of) {
  const auto images =
      static_cast<std::int64_t>(pixels(of.dtype, of.x).bytes() + pixels(of.dtype, of.y).bytes());
  return {std::max(std::int64_t{1} << 30, 2 * images), std::numeric_limits<std::int64_t>::max()};
}

/// Each pass has its own names for the same attributes.
struct Names {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha, beta, window, x, w, y;
};

/// The names for each pass, in the order of ConvPass.
constexpr std::array<Names, 3> names_of_pass{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
}};

const Names& names_of(ConvPass pass) {
  return names_of_pass[static_cast<std::size_t>(pass)];
}

Descriptor describe_tensor(std::int64_t id, DType dtype, const Sizes& sizes) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             {dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT});
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, channels_last(sizes));
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Sizes{id});
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Sizes{32});
  check(tensor.finalize(), "describe a tensor");
  return tensor;
}

/// cuDNN takes the number of groups from the channels of x and w.
Descriptor describe_window(const std::vector<kernels::ConvAxis>& axes) {
  using kernels::ConvAxis;
  const auto listed = [&](std::int64_t ConvAxis::*setting) {
    Sizes list;
    for (const ConvAxis& axis : axes) list.push_back(axis.*setting);
    return list;
  };
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, {CUDNN_DATA_FLOAT});
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             {CUDNN_CROSS_CORRELATION});
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Sizes{std::ssize(axes)});
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, listed(&ConvAxis::padding));
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, listed(&ConvAxis::padding));
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, listed(&ConvAxis::dilation));
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, listed(&ConvAxis::stride));
  check(window.finalize(), "describe a window");
  return window;
}

/// The engine configurations that a heuristic offers, the best first.
std::vector<Descriptor> offers(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                               const SelectGpu& select_gpu) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
  select_gpu(heuristic);
  const cudnnStatus_t status = heuristic.finalize();
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return {};
  check(status, "rank its engines");

  const std::int64_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  return heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
}

Engine engine_of(const Descriptor& configuration) {
  const Descriptor engine = std::move(
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0));
  Engine result;
  engine.read(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &result.index);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine.read(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data());
  result.notes.insert(notes.begin(), notes.begin() + count);
  for (const Descriptor& choice :
       configuration.read(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                          CUDNN_KNOB_TYPE_COUNTS)) {
    cudnnBackendKnobType_t knob{};
    choice.read(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &knob);
    choice.read(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &result.knobs[knob]);
  }
  return result;
}

/// Whether an engine gives the same bits each time, and rounds no more than the precision says.
/// Only the slowest engine promises to pass NaNs on, so the conformance suite tests that instead.
bool is_faithful(const Engine& engine, Precision precision) {
  // On f32 operands, the tensor cores compute in TF32.
  if (engine.uses_tensor_cores() && precision == Precision::fp32) return false;
  return std::ranges::none_of(engine.notes, [](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
  });
}

}  // namespace

bool Engine::splits_sums() const {
  const auto slices = knobs.find(CUDNN_KNOB_TYPE_SPLIT_K_SLC);
  return slices != knobs.end() && slices->second > 1;
}

SelectGpu gpu_of(cudnnHandle_t handle) {
  return [handle](Descriptor& descriptor) {
    // A heuristic takes the handle of its graph.
    if (descriptor.type() == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle});
    if (descriptor.type() == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle});
  };
}

ConvPlan::ConvPlan(const ConvProblem& problem, const SelectGpu& select_gpu)
    : x_(describe_tensor(x_id, problem.convolution.dtype, problem.convolution.x)),
      w_(describe_tensor(w_id, problem.convolution.dtype, problem.convolution.w)),
      y_(describe_tensor(y_id, problem.convolution.dtype, problem.convolution.y)),
      window_(describe_window(problem.convolution.window)),
      operation_(names_of(problem.pass).operation) {
  const Names& names = names_of(problem.pass);
  operation_.set(names.x, x_);
  operation_.set(names.w, w_);
  operation_.set(names.y, y_);
  operation_.set(names.window, window_);
  operation_.set(names.alpha, CUDNN_TYPE_FLOAT, {1.0F});
  operation_.set(names.beta, CUDNN_TYPE_FLOAT, {problem.accumulates ? 1.0F : 0.0F});
  check(operation_.finalize(), "describe a convolution");

  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_);
  select_gpu(graph_);
  check(graph_.finalize(), "make a graph of a convolution");

  for (const std::int64_t limit : workspace_limits(problem.convolution)) {
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (Descriptor& offer : offers(graph_, mode, select_gpu)) {
        engine_ = engine_of(offer);
        if (!is_faithful(engine_, problem.precision) || !try_plan(offer, limit, select_gpu))
          continue;
        configuration_ = std::move(offer);
        return;
      }
    }
  }
  fail(
      "cuDNN has no deterministic engine for a convolution of {} images {} with filters {}.\n"
      "Try a smaller batch on each GPU, or another `StrategyOptions::precision`.",
      to_string(problem.convolution.dtype), to_string(Shape(problem.convolution.x)),
      to_string(Shape(problem.convolution.w)));
}

bool ConvPlan::try_plan(const Descriptor& configuration, std::int64_t most_workspace_bytes,
                        const SelectGpu& select_gpu) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  select_gpu(plan);
  // A heuristic may offer an engine that turns the problem down once it looks closely.
  if (plan.finalize() != CUDNN_STATUS_SUCCESS) return false;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes_);
  if (workspace_bytes_ > most_workspace_bytes) return false;
  plan_ = std::move(plan);
  return true;
}

void ConvPlan::run(cudnnHandle_t handle, const Launch& launch, const void* x, const void* w,
                   const void* y, void* workspace) {
  if (const std::array<const void*, 4> addresses{x, w, y, workspace}; addresses != addresses_) {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, {x, w, y});
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Sizes{x_id, w_id, y_id});
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace});
    check(pack.finalize(), "take a convolution's addresses");
    pack_ = std::move(pack);
    addresses_ = addresses;
  }
  check(cudnnSetStream(handle, stream_of(launch)), "take a stream");
  check(cudnnBackendExecute(handle, plan_.get(), pack_.get()), "launch a convolution");
}

}  // namespace lockstep::cuda
