#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <lockstep/core/buffer.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/core/tensor.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep {

Buffer Buffer::host(std::size_t bytes) {
  if (bytes == 0) return {};
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) fail("cannot allocate {}: {}", format_bytes(bytes), describe_errno());
  // Only advice: where the kernel has no huge pages, small ones serve.
  static_cast<void>(madvise(data, bytes, MADV_HUGEPAGE));
  return {static_cast<std::byte*>(data), bytes,
          [bytes](std::byte* block) { munmap(block, bytes); }};
}

Shape::Shape(std::span<const std::int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (dims.size() > max_rank) {
    reject("a tensor has {} dimensions, and the limit is {}", dims.size(), max_rank);
  }
  // The limit leaves room to multiply by an element's size without overflow.
  std::int64_t room = std::int64_t{1} << 56;
  for (const std::int64_t size : dims) {
    if (size < 0 || size > room) reject("[{}] is not a possible shape", fmt::join(dims, ", "));
    room /= std::max<std::int64_t>(size, 1);
  }
  std::copy(dims.begin(), dims.end(), dims_.begin());
}

std::int64_t Shape::elements() const {
  return std::accumulate(begin(), end(), std::int64_t{1}, std::multiplies());
}

Shape Shape::with(int axis, std::int64_t size) const {
  auto dims = dims_;
  dims[index_of(axis)] = size;
  return Shape(std::span(dims).first(rank_));
}

Shape Shape::prepend(std::int64_t size) const {
  std::array<std::int64_t, max_rank + 1> dims{size};
  std::copy(dims_.begin(), dims_.end(), dims.begin() + 1);
  return Shape(std::span(dims).first(rank_ + 1));
}

Shape Shape::append(std::int64_t size) const {
  std::array<std::int64_t, max_rank + 1> dims{};
  std::copy(dims_.begin(), dims_.end(), dims.begin());
  dims.at(rank_) = size;
  return Shape(std::span(dims).first(rank_ + 1));
}

Shape Shape::slice(int first, int last) const {
  if (first < 0 || first > last || last > rank_) {
    reject("the shape {} has no axes {} to {}", to_string(*this), first, last - 1);
  }
  return Shape(std::span(begin() + first, begin() + last));
}

std::size_t Shape::index_of(int axis) const {
  if (axis < -rank_ || axis >= rank_) reject("the shape {} has no axis {}", to_string(*this), axis);
  return axis < 0 ? axis + rank_ : axis;
}

Shape squeezed(const Shape& shape) {
  Shape kept;
  for (const std::int64_t size : shape) kept = size == 1 ? kept : kept.append(size);
  return kept;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Tensor::Tensor(DType dtype, const Shape& shape)
    : dtype_(dtype), shape_(shape), bytes_(TensorView{dtype, shape}.bytes()) {}

Tensor::Tensor(const TensorView& view)
    : Tensor(view.dtype, view.shape, {static_cast<const std::byte*>(view.data), view.bytes()}) {}

Tensor::Tensor(DType dtype, const Shape& shape, std::span<const std::byte> bytes)
    : dtype_(dtype), shape_(shape), bytes_(bytes.begin(), bytes.end()) {
  if (bytes.size() != view().bytes()) {
    reject("{} values do not fill the shape {}", bytes.size() / size_of(dtype), to_string(shape));
  }
}

Tensor Tensor::to(DType dtype) const {
  Tensor result(dtype, shape_);
  convert(bytes_.data(), dtype_, result.bytes_.data(), dtype, shape_.elements());
  return result;
}

std::size_t Tensor::count_as(DType wanted) const {
  if (wanted != dtype_) {
    fail("a tensor of {} was read as {}. Convert it with to() first.", to_string(dtype_),
         to_string(wanted));
  }
  return static_cast<std::size_t>(shape_.elements());
}

}  // namespace lockstep
