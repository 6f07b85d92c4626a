// Runs cuDNN's graphs of one convolution on the host. It checks what only a launch shows: the
// handles, the variant pack and the workspace. cudnn_test.cpp tests the other descriptors and the
// choice of an engine against the real library.
#include <algorithm>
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

constexpr auto descriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;
constexpr auto forward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
constexpr auto backward_data = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;

constexpr std::int64_t workspace_bytes = 3000;

struct Attribute {
  cudnnBackendDescriptorType_t owner;
  Name name;
  cudnnBackendAttributeType_t type;
};

/// The attributes that the real cuDNN never sees without a GPU. Each must be set, with its type.
constexpr Attribute launch_attributes[] = {
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
     CUDNN_TYPE_VOID_PTR},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR},
};

struct Object {
  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  /// Each element's bits. Other descriptors are only referred to, and must live on.
  std::map<Name, Values> attributes;
  /// Of an engine, or a configuration of one. There are two engines, and the first has them.
  bool uses_tensor_cores = false;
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
          .paddings = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          .strides = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          .dilations = settings.attributes.at(CUDNN_ATTR_CONVOLUTION_DILATIONS),
          .flips = settings.value(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CONVOLUTION,
          .alpha = operation.value<float>(name_of(operation, alpha)),
          .beta = operation.value<float>(name_of(operation, beta))};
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
  const bool is_wrong = std::ranges::any_of(launch_attributes, [&](const Attribute& known) {
    return known.name == name && (known.owner != object.type || known.type != type);
  });
  if (is_wrong || object.finalized || count < 1) return CUDNN_STATUS_BAD_PARAM;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                    type == CUDNN_TYPE_HANDLE || type == descriptor;
  const std::size_t bytes = wide ? 8 : 4;
  Values& values = object.attributes[name] = Values(count);
  for (std::size_t index = 0; index < values.size(); ++index)
    std::memcpy(&values[index], static_cast<const std::byte*>(elements) + index * bytes, bytes);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Object& object = object_of(handle);
  const bool is_incomplete = std::ranges::any_of(launch_attributes, [&](const Attribute& known) {
    return known.owner == object.type && !object.attributes.contains(known.name);
  });
  if (is_incomplete || object.finalized) return CUDNN_STATUS_BAD_PARAM;
  object.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const handle, Name name,
                                       cudnnBackendAttributeType_t /*type*/, std::int64_t room,
                                       std::int64_t* count, void* elements) {
  const Object& object = object_of(handle);
  // A descriptor is read into one that the caller has created.
  const auto element = [&](std::int64_t index) -> Object& {
    return object_of(static_cast<cudnnBackendDescriptor_t*>(elements)[index]);
  };
  *count = 1;
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      *count = 2;
      for (std::int64_t index = 0; index < std::min(room, *count); ++index) {
        element(index).uses_tensor_cores = index == 0;
        element(index).graph = &object.other(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
      }
      break;
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      element(0).uses_tensor_cores = object.uses_tensor_cores;
      break;
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
      *count = 0;
      break;
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
      // Neither is engine 0, whose weight gradient would never run.
      *static_cast<std::int64_t*>(elements) = object.uses_tensor_cores ? 2 : 1;
      break;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      *static_cast<cudnnBackendNumericalNote_t*>(elements) = CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
      *count = object.uses_tensor_cores ? 1 : 0;
      break;
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      *static_cast<std::int64_t*>(elements) = workspace_bytes;
      break;
    default:
      return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  const Object& pack = object_of(variant_pack);
  if (!object_of(plan).finalized || !pack.finalized) return CUDNN_STATUS_BAD_PARAM;
  const Object& configuration = object_of(plan).other(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Object& operation = configuration.graph->other(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (configuration.graph->value<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE) != handle ||
      object_of(plan).value<void*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE) != handle)
    return CUDNN_STATUS_BAD_PARAM;

  FakeConvolution convolution = convolution_of(operation);
  convolution.tf32 = configuration.uses_tensor_cores;
  for (const auto& [role, tensor] :
       {std::pair(image, &convolution.x), {filter, &convolution.w}, {result, &convolution.y}}) {
    tensor->data = address_of(operation.other(name_of(operation, role)), pack);
    if (tensor->data == nullptr) return CUDNN_STATUS_BAD_PARAM;
  }
  void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (workspace == nullptr || !is_aligned(workspace, 128)) return CUDNN_STATUS_BAD_PARAM;

  const cudaError_t error = enqueue(handle->stream, [=] {
    std::memset(workspace, 0xFF, workspace_bytes);
    convolution.run();
  });
  return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

// NOLINTEND(readability-identifier-naming)
