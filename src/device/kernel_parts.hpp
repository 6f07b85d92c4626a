// What the kernels of all back ends share on the host: a kernel made from a lambda, and the ways
// in which they read their operands' shapes and divide their work.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/device/kernel.hpp>

#include "device/kernel_specs.hpp"

// The inline namespace keeps these short names apart from those of other modules.
namespace lockstep {
inline namespace backend {

/// A kernel that calls `body(const Launch&)`. On a GPU, `body` may only enqueue work, so that a
/// graph can capture it.
template <class Body>
std::unique_ptr<Kernel> make_kernel(std::size_t scratch_bytes, Body body) {
  class Lambda final : public Kernel {
   public:
    Lambda(std::size_t bytes, Body function) : bytes_(bytes), body_(std::move(function)) {}
    std::size_t scratch_bytes() const override { return bytes_; }
    void run(const Launch& launch) override { body_(launch); }

   private:
    std::size_t bytes_;
    Body body_;
  };
  return std::make_unique<Lambda>(scratch_bytes, std::move(body));
}

template <class Body>
std::unique_ptr<Kernel> make_kernel(Body body) {
  return make_kernel(0, std::move(body));
}

/// A tensor as a matrix whose rows begin at an axis, which counts from the end.
struct Rows {
  explicit Rows(const Shape& shape, int axis = -1)
      : count(shape.slice(0, shape.rank() + axis).elements()),
        width(shape.slice(shape.rank() + axis, shape.rank()).elements()) {}

  std::int64_t count;
  std::int64_t width;
};

/// A tensor [outer, n, inner], and its sum over n.
struct ReducedAxis {
  ReducedAxis(const TensorType& whole, const TensorType& summed, std::int64_t inner_size)
      : outer(summed.shape.elements() / inner_size),
        n(whole.shape.elements() / summed.shape.elements()),
        inner(inner_size),
        whole_type(whole.dtype),
        summed_type(summed.dtype) {}

  std::int64_t outer;
  std::int64_t n;
  std::int64_t inner;
  DType whole_type;
  DType summed_type;
};

/// Batch norm's inputs mean, variance, weight and bias, which each of its kernels takes in this
/// order, from input `first` on.
struct BatchNormInputs {
  BatchNormInputs(const Launch& launch, std::size_t first)
      : mean(launch.input(first)),
        variance(launch.input(first + 1)),
        weight(launch.input(first + 2)),
        bias(launch.input(first + 3)) {}

  const float* mean;
  const float* variance;
  const float* weight;
  const float* bias;
};

/// How many elements of a flat array a CPU's thread, or a GPU's block, takes at a time. Sums are
/// taken piece by piece, so their bits do not depend on the number of threads.
inline constexpr std::int64_t piece_size = 8192;

/// A part of a segment.
struct Piece {
  Range elements;
  std::int32_t segment = 0;
  bool decays = false;
};

/// Cuts segments into pieces, in order. No piece is empty.
inline std::vector<Piece> cut(const std::vector<kernels::Segment>& segments) {
  std::vector<Piece> pieces;
  for (std::int32_t segment = 0; segment < std::ssize(segments); ++segment) {
    const auto& [elements, decays] = segments[segment];
    for (std::int64_t begin = elements.begin; begin < elements.end; begin += piece_size)
      pieces.push_back({{begin, std::min(begin + piece_size, elements.end)}, segment, decays});
  }
  return pieces;
}

}  // namespace backend
}  // namespace lockstep
