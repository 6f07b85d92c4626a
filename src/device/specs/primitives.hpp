// The primitives: the few general kernels that every device has, and in which all else can be
// written.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <lockstep/core/random.hpp>
#include <lockstep/core/tensor.hpp>

#include "device/specs/instructions.hpp"

namespace lockstep::kernels {

// Element-wise maps

/// x... -> y...: runs `code` for each element, and stores each of `results` in an output. All
/// outputs have one shape and layout. An input has their rank and a layout of its own, and repeats
/// along each axis in which its size is 1. An output may have the address of an input of its own
/// type. Any operand may be f32 or bf16 or f64, which load as floats, or i32 or u8, which load as
/// integers. No operand need be aligned to more than its element. Denormals may become 0.
struct Map {
  std::vector<Instruction> code;
  /// For each output, the index in `code` of the instruction that gives it.
  std::vector<int> results;
};

// Reductions and scans. Only the operands' sizes matter, and they give `outer` and `n`.

/// x [outer, n, inner] -> y [outer, inner]: the sum over n, times `scale`. x is f32 or bf16, and y
/// is f32. Or both are i32, and the scale is 1.
struct SumAxis {
  std::int64_t inner = 1;
  float scale = 1;
};

/// x [outer, n, inner] -> y [outer, inner], indices i32 [outer, inner]: the first largest element
/// over n, or the first NaN. x and y are both f32 or both i32.
struct MaxAxis {
  std::int64_t inner = 1;
};

/// x [outer, n, inner] -> y=x: the running sums over n, from its last index down if `reverse`. Both
/// are f32 or both i32.
struct CumulativeSum {
  std::int64_t n = 1;
  std::int64_t inner = 1;
  bool reverse = false;
};

// Copies. They move elements of 1, 2 or 4 bytes, of any type, and their axes count from the end.

/// x -> y: each is a stack of row-major arrays, x's of `shape`. Axis `i` of an array of y is axis
/// `axes[i]` of that of x. Only the operands' sizes matter, so this also converts between layouts.
struct Permute {
  Shape shape;
  /// These count from the start.
  std::vector<int> axes;
};

/// x... -> y: one after the other along the axis.
struct Concat {
  int axis = -1;
};

/// x -> y...: the reverse of Concat.
struct Split {
  int axis = -1;
};

/// x -> y: as much of the axis as y has, from `begin` on.
struct Slice {
  int axis = -1;
  std::int64_t begin = 0;
};

/// dy -> dx: zeros, with dy from `begin` on.
struct SliceBackward {
  int axis = -1;
  std::int64_t begin = 0;
};

/// -> y: a copy of `values`.
struct Constant {
  std::shared_ptr<const Tensor> values;
};

// Indexing. Operands have three axes, and an axis of the indices that is 1 repeats.

/// x [outer, n, inner], indices i32 [outer or 1, m, inner or 1] -> y [outer, m, inner], where
/// y[o, j, i] = x[o, indices[o, j, i], i]. Elements are as for the copies. An index that is out of
/// range gives an element with all bits set, which is a NaN or -1.
struct Gather {};

/// x [outer, m, inner], indices i32 [outer or 1, m, inner or 1] -> y [outer, n, inner]: zeros, with
/// each x[o, j, i] added to y[o, indices[o, j, i], i], in a fixed order. x is f32 or bf16, and y is
/// f32. An index that is out of range makes y[o, 0, i] a NaN.
struct ScatterAdd {};

// Products and random numbers

/// a [stack..., m, k], b [stack..., k, n] -> y [stack..., m, n]. A transposed operand is stored
/// with its last two axes swapped.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// ids i64 [batch], StepSettings -> y f32 [batch, ...]. Element `e` of an example is
/// Random(seed, purpose, epoch, id).uniform(e).
struct Uniform {
  Purpose purpose;
};

}  // namespace lockstep::kernels
