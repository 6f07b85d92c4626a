#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep {

/// Borrows a dense, row-major array in host memory.
struct TensorView {
  DType dtype = DType::f32;
  Shape shape;
  const void* data = nullptr;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.elements()) * size_of(dtype); }
};

/// Owns a dense, row-major array in host memory.
class LOCKSTEP_API Tensor {
 public:
  Tensor() : Tensor(DType::f32, {0}) {}
  /// All zeros.
  Tensor(DType dtype, const Shape& shape);
  /// A copy of what `view` shows.
  explicit Tensor(const TensorView& view);
  /// A copy of `values`, of which there must be `shape.elements()`.
  template <class T>
  Tensor(const Shape& shape, const std::vector<T>& values)
      : Tensor(dtype_of<T>(), shape, std::as_bytes(std::span(values))) {}

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  TensorView view() const { return {dtype_, shape_, bytes_.data()}; }

  /// The elements. Throws unless they are of type T.
  template <class T>
  std::span<T> values() {
    return {static_cast<T*>(static_cast<void*>(bytes_.data())), count_as(dtype_of<T>())};
  }
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(view().data), count_as(dtype_of<T>())};
  }

  /// A copy with elements of another type.
  Tensor to(DType dtype) const;

  /// Equal in type, shape and every bit.
  bool operator==(const Tensor&) const = default;

 private:
  Tensor(DType dtype, const Shape& shape, std::span<const std::byte> bytes);
  std::size_t count_as(DType wanted) const;

  DType dtype_;
  Shape shape_;
  std::vector<std::byte> bytes_;
};

/// Tensors by name, as a safetensors file or a PyTorch state dict holds them.
using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace lockstep
