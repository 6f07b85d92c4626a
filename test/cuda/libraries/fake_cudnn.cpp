// cuDNN's graph API on the host, for graphs of one convolution, as its manual describes it. The
// heuristics put first the engines that a careful caller must pass over.
#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <vector>

#include <cudnn.h>

#include "cuda/libraries/fake_convolution.hpp"
#include "cuda/libraries/numbers.hpp"
#include "emulator.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is NVIDIA's.
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using namespace lockstep::emulator;
using Name = cudnnBackendAttributeName_t;
using Values = std::vector<std::int64_t>;

/// The attributes `first` to `last` of a kind of descriptor, which all must be set.
struct Rule {
  cudnnBackendDescriptorType_t owner;
  cudnnBackendAttributeType_t type;
  Name first;
  Name last = first;
};

constexpr auto descriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;
constexpr auto forward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr auto backward_data = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
constexpr auto backward_filter = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;

constexpr Rule rules[] = {
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR, CUDNN_TYPE_DATA_TYPE, CUDNN_ATTR_TENSOR_DATA_TYPE},
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR, CUDNN_TYPE_INT64, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT},
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR, CUDNN_TYPE_INT64, CUDNN_ATTR_TENSOR_UNIQUE_ID},
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR, CUDNN_TYPE_INT64, CUDNN_ATTR_TENSOR_DIMENSIONS,
     CUDNN_ATTR_TENSOR_STRIDES},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, CUDNN_TYPE_DATA_TYPE, CUDNN_ATTR_CONVOLUTION_COMP_TYPE},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, CUDNN_TYPE_CONVOLUTION_MODE,
     CUDNN_ATTR_CONVOLUTION_CONV_MODE},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, CUDNN_TYPE_INT64, CUDNN_ATTR_CONVOLUTION_DILATIONS,
     CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS},
    {forward, CUDNN_TYPE_FLOAT, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {forward, descriptor, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {backward_data, CUDNN_TYPE_FLOAT, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {backward_data, descriptor, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {backward_filter, CUDNN_TYPE_FLOAT, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {backward_filter, descriptor, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_TYPE_HANDLE, CUDNN_ATTR_OPERATIONGRAPH_HANDLE},
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS},
    {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_TYPE_HEUR_MODE, CUDNN_ATTR_ENGINEHEUR_MODE},
    {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_TYPE_HANDLE, CUDNN_ATTR_EXECUTION_PLAN_HANDLE},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, descriptor, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_TYPE_INT64, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_TYPE_VOID_PTR,
     CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_TYPE_VOID_PTR, CUDNN_ATTR_VARIANT_PACK_WORKSPACE},
};

constexpr auto no_note = CUDNN_NUMERICAL_NOTE_TYPE_COUNT;

struct Engine {
  cudnnBackendNumericalNote_t note = no_note;
  std::int64_t workspace = 0;
  bool takes_the_problem = true;

  /// One that strays gives plainly wrong results here.
  bool strays() const { return note != no_note && note != CUDNN_NUMERICAL_NOTE_TENSOR_CORE; }
};

struct Object {
  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  /// Each element's bits. Other descriptors are only referred to, and must live on.
  std::map<Name, Values> attributes;
  /// Of an engine, or a configuration of one.
  Engine engine;
  const Object* graph = nullptr;

  template <class T = std::int64_t>
  T value(Name name, std::size_t index = 0) const {
    T result;
    std::memcpy(&result, &attributes.at(name).at(index), sizeof(T));
    return result;
  }
  const Object& other(Name name) const { return *static_cast<Object*>(value<void*>(name)); }
};

Object& object_of(cudnnBackendDescriptor_t handle) {
  return *static_cast<Object*>(handle);
}

/// All three operations number their attributes alike.
enum Role : std::uint8_t { alpha, beta, window, filter, image, result };

Name name_of(const Object& operation, Role role) {
  const Name first = operation.type == forward ? CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
                     : operation.type == backward_data
                         ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA
                         : CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA;
  return static_cast<Name>(first + static_cast<int>(role));
}

FakeConvolution convolution_of(const Object& operation) {
  const auto tensor = [&](Role role) {
    const Object& of = operation.other(name_of(operation, role));
    return StridedTensor{of.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS),
                         of.attributes.at(CUDNN_ATTR_TENSOR_STRIDES),
                         of.value(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16};
  };
  const Object& settings = operation.other(name_of(operation, window));
  using Pass = FakeConvolution::Pass;
  return {.pass = operation.type == forward         ? Pass::forward
                  : operation.type == backward_data ? Pass::backward_data
                                                    : Pass::backward_filter,
          .x = tensor(image),
          .w = tensor(filter),
          .y = tensor(result),
          .padding_before = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          .padding_after = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
          .strides = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          .dilations = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_DILATIONS),
          .flips = settings.value(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION,
          .alpha = operation.value<float>(name_of(operation, alpha)),
          .beta = operation.value<float>(name_of(operation, beta))};
}

std::vector<Engine> engines_of(const Object& heuristic) {
  const Object& operation =
      heuristic.other(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).other(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const FakeConvolution of = convolution_of(operation);
  const Object& settings = operation.other(name_of(operation, window));
  if (of.x.is_bf16 != of.w.is_bf16 || of.x.is_bf16 != of.y.is_bf16 ||
      settings.value(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) != CUDNN_DATA_FLOAT)
    return {};
  if (heuristic.value(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK) return {Engine{}};
  return {{.note = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC},
          {.note = CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
          {.note = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
          {.takes_the_problem = false},
          {.workspace = std::int64_t{1} << 40},
          {.note = CUDNN_NUMERICAL_NOTE_TENSOR_CORE, .workspace = 3000}};
}

bool is_valid(const Object& object) {
  for (const Rule& rule : rules) {
    for (int name = rule.first; rule.owner == object.type && name <= rule.last; ++name) {
      if (!object.attributes.contains(static_cast<Name>(name))) return false;
    }
  }
  const auto has = [&](Name name, std::size_t count, std::int64_t least) {
    const Values& values = object.attributes.at(name);
    return values.size() == count && std::ranges::min(values) >= least;
  };
  if (object.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    const std::int64_t type = object.value(CUDNN_ATTR_TENSOR_DATA_TYPE);
    const std::size_t rank = object.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS).size();
    return has(CUDNN_ATTR_TENSOR_DIMENSIONS, rank, 1) && has(CUDNN_ATTR_TENSOR_STRIDES, rank, 1) &&
           (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16);
  }
  if (object.type == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR) {
    const auto axes = object.value<std::size_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
    return (axes == 2 || axes == 3) && has(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axes, 0) &&
           has(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axes, 0) &&
           has(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axes, 1) &&
           has(CUDNN_ATTR_CONVOLUTION_DILATIONS, axes, 1);
  }
  if (object.type == forward || object.type == backward_data || object.type == backward_filter)
    return convolution_of(object).is_consistent();
  return true;
}

/// Null if the pack lacks it, or it is not aligned as was promised.
void* address_of(const Object& tensor, const Object& pack) {
  const Values& ids = pack.attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::int64_t id = tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  if (std::ranges::count(ids, id) != 1) return nullptr;
  void* address = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                    std::ranges::find(ids, id) - ids.begin());
  return is_aligned(address, tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)) ? address : nullptr;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_NOT_SUPPORTED";
}

void cudnnGetLastErrorString(char* message, std::size_t /*room*/) {
  message[0] = '\0';
}

std::size_t cudnnGetVersion() {
  return 91900;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* handle) {
  *handle = new Object{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &object_of(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* elements) {
  Object& object = object_of(handle);
  const bool known = std::ranges::any_of(rules, [&](const Rule& rule) {
    return rule.owner == object.type && rule.type == type && rule.first <= name &&
           name <= rule.last;
  });
  if (!known || object.finalized || count < 1) return CUDNN_STATUS_BAD_PARAM;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                    type == CUDNN_TYPE_HANDLE || type == descriptor;
  const std::size_t bytes = wide ? 8 : 4;
  Values& values = object.attributes[name] = Values(count);
  for (std::size_t index = 0; index < values.size(); ++index)
    std::memcpy(&values[index], static_cast<const std::byte*>(elements) + index * bytes, bytes);
  if (type == descriptor && !object.other(name).finalized) return CUDNN_STATUS_BAD_PARAM;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Object& object = object_of(handle);
  if (object.finalized || !is_valid(object)) return CUDNN_STATUS_BAD_PARAM;
  if (object.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
      !object.other(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine.takes_the_problem)
    return CUDNN_STATUS_NOT_SUPPORTED;
  object.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const handle, Name name,
                                       cudnnBackendAttributeType_t type, std::int64_t room,
                                       std::int64_t* count, void* elements) {
  const Object& object = object_of(handle);
  if (!object.finalized) return CUDNN_STATUS_BAD_PARAM;
  // A descriptor is read into one that the caller has created.
  const auto fill = [&](std::int64_t index, const Object& content) {
    Object& target = object_of(static_cast<cudnnBackendDescriptor_t*>(elements)[index]);
    if (target.type != content.type) return false;
    target = content;
    return true;
  };

  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == descriptor) {
    const std::vector<Engine> engines = engines_of(object);
    const Object* graph = &object.other(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    *count = room == 0 ? std::ssize(engines) : std::min(room, std::ssize(engines));
    for (std::int64_t index = 0; index < std::min(room, *count); ++index) {
      if (!fill(index, {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, {}, engines[index], graph}))
        return CUDNN_STATUS_BAD_PARAM;
    }
    return CUDNN_STATUS_SUCCESS;
  }
  if (room < 1) return CUDNN_STATUS_BAD_PARAM;
  *count = 1;
  if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == descriptor) {
    if (!fill(0, {CUDNN_BACKEND_ENGINE_DESCRIPTOR, true, {}, object.engine}))
      return CUDNN_STATUS_BAD_PARAM;
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
    *static_cast<cudnnBackendNumericalNote_t*>(elements) = object.engine.note;
    if (object.engine.note == no_note) *count = 0;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64) {
    *static_cast<std::int64_t*>(elements) =
        object.other(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine.workspace;
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  const Object& pack = object_of(variant_pack);
  if (!object_of(plan).finalized || !pack.finalized) return CUDNN_STATUS_BAD_PARAM;
  const Object& configuration = object_of(plan).other(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Object& operation = configuration.graph->other(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const Engine engine = configuration.engine;

  FakeConvolution convolution = convolution_of(operation);
  convolution.tf32 = engine.note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
  if (engine.strays()) convolution.alpha *= 2;
  for (const auto& [role, tensor] :
       {std::pair(image, &convolution.x), {filter, &convolution.w}, {result, &convolution.y}}) {
    tensor->data = address_of(operation.other(name_of(operation, role)), pack);
    if (tensor->data == nullptr) return CUDNN_STATUS_BAD_PARAM;
  }
  void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (engine.workspace > 0 && (workspace == nullptr || !is_aligned(workspace, 128)))
    return CUDNN_STATUS_BAD_PARAM;

  const cudaError_t error = enqueue(handle->stream, [=] {
    if (engine.workspace > 0) std::memset(workspace, 0xFF, engine.workspace);
    convolution.run();
  });
  return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming)
