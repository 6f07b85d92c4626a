#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include <cudnn.h>

#include "cuda/libraries/libraries.hpp"
#include "cuda/libraries/shapes.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {

/// An object of cuDNN's graph API. Its attributes are set, it is finalized, and then it is read.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) : type_(type) {
    cudnnBackendDescriptor_t handle = nullptr;
    check(cudnnBackendCreateDescriptor(type, &handle), "create a descriptor");
    handle_.reset(handle);
  }

  cudnnBackendDescriptorType_t type() const { return type_; }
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

  /// The same for at most `room` descriptors of one type.
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                               std::int64_t room) const {
    if (room == 0) return {};
    std::vector<Descriptor> all;
    std::vector<cudnnBackendDescriptor_t> handles;
    while (std::ssize(handles) < room) handles.push_back(all.emplace_back(type).get());
    const std::int64_t count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, handles.data());
    while (std::ssize(all) > count) all.pop_back();
    return all;
  }

 private:
  cudnnBackendDescriptorType_t type_;
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

}  // namespace lockstep::cuda
