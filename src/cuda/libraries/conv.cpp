// Convolutions on cuDNN. Images are channels-last already. Filters are rearranged in scratch
// memory. Each pass is a graph of one operation: unlike the deprecated convolution calls, the graph
// API tells how each engine rounds and whether it is deterministic.
#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "cuda/kernels.hpp"
#include "cuda/libraries/glue.hpp"
#include "cuda/libraries/libraries.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {
namespace {

/// An object of cuDNN's graph API. Its attributes are set, it is finalized, and then it is read.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle), "create a descriptor");
    handle_.reset(handle);
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  /// T must be the C type that `type` stands for.
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
           std::initializer_list<T> values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.begin()),
          "set an attribute");
  }
  void set(cudnnBackendAttributeName_t name, const Sizes& values) {
    check(
        cudnnBackendSetAttribute(get(), name, CUDNN_TYPE_INT64, std::ssize(values), values.data()),
        "set an attribute");
  }
  void set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {other.get()});
  }

  [[nodiscard]] cudnnStatus_t finalize() { return cudnnBackendFinalize(get()); }

  /// Fills at most `room` values, and returns how many. With no room, how many there are.
  std::int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    std::int64_t room, void* values) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, room, &count, values), "read an attribute");
    return count;
  }

 private:
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

/// What a pass of a convolution computes from the other two of x, w and y, or their gradients.
enum class ConvPass : std::uint8_t { y, dx, dw };

constexpr std::int64_t x_id = 1;
constexpr std::int64_t w_id = 2;
constexpr std::int64_t y_id = 3;

/// An engine's workspace may exceed the first limit only if no engine fits within it.
constexpr std::array workspace_limits{std::int64_t{1} << 30,
                                      std::numeric_limits<std::int64_t>::max()};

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
std::vector<Descriptor> offers(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
  const cudnnStatus_t status = heuristic.finalize();
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return {};
  check(status, "rank its engines");

  std::int64_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  if (count == 0) return {};
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> handles;
  while (std::ssize(handles) < count)
    handles.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  count = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                         handles.data());
  while (std::ssize(configurations) > count) configurations.pop_back();
  return configurations;
}

/// Whether an engine gives the same bits each time, and rounds no more than the precision says.
bool is_faithful(const Descriptor& configuration, Precision precision) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const std::int64_t count = engine.read(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data());
  return std::none_of(notes.begin(), notes.begin() + count, [&](cudnnBackendNumericalNote_t note) {
    // On f32 operands, the tensor cores compute in TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return precision == Precision::fp32;
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD;
  });
}

/// One pass of a convolution on cuDNN, with its engine chosen.
class Convolver {
 public:
  Convolver(const Convolution& convolution, ConvPass pass, Libraries& libraries);

  std::size_t workspace_bytes() const { return static_cast<std::size_t>(workspace_bytes_); }
  /// Writes the tensor that it computes. All are channels-last, and aligned as operands are.
  void run(const Launch& launch, const void* x, const void* w, const void* y, void* workspace);

 private:
  bool try_plan(const Descriptor& configuration, std::int64_t most_workspace_bytes);

  cudnnHandle_t handle_;
  // A descriptor may refer to those declared before it, which must outlive it.
  Descriptor x_;
  Descriptor w_;
  Descriptor y_;
  Descriptor window_;
  Descriptor operation_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Descriptor configuration_{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  std::int64_t workspace_bytes_ = 0;
  /// The addresses of the last run: x, w, y and the workspace. A plan never changes them.
  std::array<const void*, 4> addresses_{};
  Descriptor pack_{CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR};
};

Convolver::Convolver(const Convolution& convolution, ConvPass pass, Libraries& libraries)
    : handle_(libraries.cudnn()),
      x_(describe_tensor(x_id, convolution.dtype, convolution.x)),
      w_(describe_tensor(w_id, convolution.dtype, convolution.w)),
      y_(describe_tensor(y_id, convolution.dtype, convolution.y)),
      window_(describe_window(convolution.window)),
      operation_(names_of(pass).operation) {
  const Names& names = names_of(pass);
  operation_.set(names.x, x_);
  operation_.set(names.w, w_);
  operation_.set(names.y, y_);
  operation_.set(names.window, window_);
  operation_.set(names.alpha, CUDNN_TYPE_FLOAT, {1.0F});
  operation_.set(names.beta, CUDNN_TYPE_FLOAT, {0.0F});
  check(operation_.finalize(), "describe a convolution");

  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_);
  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle_});
  check(graph_.finalize(), "make a graph of a convolution");

  for (const std::int64_t limit : workspace_limits) {
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (Descriptor& offer : offers(graph_, mode)) {
        if (!is_faithful(offer, libraries.precision()) || !try_plan(offer, limit)) continue;
        configuration_ = std::move(offer);
        return;
      }
    }
  }
  fail(
      "cuDNN has no deterministic engine for a convolution of {} images {} with filters {}.\n"
      "Try a smaller batch on each GPU, or another `StrategyOptions::precision`.",
      to_string(convolution.dtype), to_string(Shape(convolution.x)),
      to_string(Shape(convolution.w)));
}

bool Convolver::try_plan(const Descriptor& configuration, std::int64_t most_workspace_bytes) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle_});
  // A heuristic may offer an engine that turns the problem down once it looks closely.
  if (plan.finalize() != CUDNN_STATUS_SUCCESS) return false;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes_);
  if (workspace_bytes_ > most_workspace_bytes) return false;
  plan_ = std::move(plan);
  return true;
}

void Convolver::run(const Launch& launch, const void* x, const void* w, const void* y,
                    void* workspace) {
  if (const std::array<const void*, 4> addresses{x, w, y, workspace}; addresses != addresses_) {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, {x, w, y});
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Sizes{x_id, w_id, y_id});
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace});
    check(pack.finalize(), "take a convolution's addresses");
    pack_ = std::move(pack);
    addresses_ = addresses;
  }
  check(cudnnSetStream(handle_, stream_of(launch)), "take a stream");
  check(cudnnBackendExecute(handle_, plan_.get(), pack_.get()), "launch a convolution");
}

/// The base of the three passes, which stages their operands for cuDNN.
class ConvKernel : public KernelWithScratch {
 protected:
  template <class Spec>
  ConvKernel(const Spec& spec, const TensorType& x, const TensorType& y, ConvPass pass,
             Libraries& libraries)
      : convolution_(as_computed(x, y, spec.window, spec.groups, libraries.precision())),
        filter_channels_(x.shape[1] / spec.groups),
        computed_x_(pixels(x.dtype, convolution_.x)),
        given_x_{x.dtype, computed_x_.rows, x.shape[1]},
        convolver_(convolution_, pass, libraries),
        workspace_(reserve(convolver_.workspace_bytes())),
        filters_(reserve(pixels(x.dtype, convolution_.w).bytes())) {
    if (given_x_ != computed_x_) padded_x_ = reserve(computed_x_.bytes());
  }

  /// Input 0, as cuDNN takes it.
  const void* staged_x(const Launch& launch) const {
    if (!padded_x_) return launch.inputs[0];
    copy_matrix(launch, given_x_, launch.inputs[0], computed_x_, padded_x_->in(launch));
    return padded_x_->in(launch);
  }

  /// Into `filters_`, from input 1.
  void stage_weights(const Launch& launch) const {
    pack_filters(launch, convolution_, filter_channels_, launch.input(1), filters_.in(launch));
  }

  void convolve(const Launch& launch, const void* x, const void* y) {
    convolver_.run(launch, x, filters_.in(launch), y, workspace_.in(launch));
  }

  const Convolution convolution_;
  const std::int64_t filter_channels_;
  const Matrix computed_x_;
  const Matrix given_x_;
  Convolver convolver_;
  const Part workspace_;
  const Part filters_;
  std::optional<Part> padded_x_;
};

class ConvForward final : public ConvKernel {
 public:
  ConvForward(const kernels::Conv& spec, const Operands& operands, Libraries& libraries)
      : ConvKernel(spec, operands.inputs[0], operands.outputs[0], ConvPass::y, libraries),
        spec_(spec) {}

  void run(const Launch& launch) override {
    stage_weights(launch);
    convolve(launch, staged_x(launch), launch.outputs[0]);
    const Epilogue epilogue{.bias = spec_.bias ? launch.input(2) : nullptr, .relu = spec_.relu};
    if (epilogue.does_nothing()) return;
    const Matrix y = pixels(convolution_.dtype, convolution_.y);
    copy_matrix(launch, y, launch.outputs[0], y, launch.outputs[0], epilogue);
  }

 private:
  kernels::Conv spec_;
};

class ConvBackwardData final : public ConvKernel {
 public:
  ConvBackwardData(const kernels::ConvBackwardData& spec, const Operands& operands,
                   Libraries& libraries)
      : ConvKernel(spec, operands.outputs[0], operands.inputs[0], ConvPass::dx, libraries) {}

  void run(const Launch& launch) override {
    stage_weights(launch);
    void* dx = padded_x_ ? padded_x_->in(launch) : launch.outputs[0];
    convolve(launch, dx, launch.inputs[0]);
    if (padded_x_) copy_matrix(launch, computed_x_, dx, given_x_, launch.outputs[0]);
  }
};

/// cuDNN's tuned engines want one type for all three tensors. So in bf16 each element of dw is
/// summed in f32 and then rounded once, as under PyTorch's autocast.
class ConvBackwardWeights final : public ConvKernel {
 public:
  ConvBackwardWeights(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                      Libraries& libraries)
      : ConvKernel(spec, operands.inputs[0], operands.inputs[1], ConvPass::dw, libraries) {
    if (!spec.bias) return;
    const Matrix dy = pixels(convolution_.dtype, convolution_.y);
    sum_pixels_ = prepare(kernels::SumAxis{.inner = dy.columns},
                          {{{dy.dtype, {dy.rows, dy.columns}}}, {operands.outputs[1]}});
    sum_scratch_ = reserve(sum_pixels_->scratch_bytes());
  }

  void run(const Launch& launch) override {
    convolve(launch, staged_x(launch), launch.inputs[1]);
    unpack_filters(launch, convolution_, filter_channels_, filters_.in(launch), launch.output(0));
    if (!sum_pixels_) return;
    sum_pixels_->run({launch.inputs.subspan(1), launch.outputs.subspan(1), sum_scratch_.in(launch),
                      launch.stream});
  }

 private:
  std::unique_ptr<Kernel> sum_pixels_;
  Part sum_scratch_;
};

}  // namespace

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
