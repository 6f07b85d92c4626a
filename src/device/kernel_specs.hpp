// The contract of every kernel, in specs/. A spec holds the settings; sizes come from the operands.
//
// Each comment gives "inputs -> outputs". Operands are f32 and plain unless it says otherwise, and
// aligned to 64 bytes. `x?` is there only if a setting asks for it. `y=x` means that the planner
// may give both the same address. `rows...` is one or more leading dimensions, taken as one.
// `image` is [batch, channels, height, width] in Layout::image. A convolution's has 1 to 3 axes
// after the channels. An element-wise kernel takes any layout, the same for all its operands. A NaN
// in an input always reaches the output.
//
// A kernel that `accumulates` takes one more input, the addend, which has the type of its first
// output and may have its address. That output is then the result plus the addend. A device that
// offers the plain kernel may still decline the one that accumulates.
//
// In Precision::bf16, graph/autocast.cpp makes some operands with the batch dimension bf16. MatMul
// and most fused kernels get all their activations so, but for the statistics that they save. The
// other primitives say which types they take. A GEMM rounds f32 weights itself, unless PackWeights
// has. Arithmetic and sums are in f32.
#pragma once

#include <variant>

#include "device/specs/layers.hpp"
#include "device/specs/losses.hpp"
#include "device/specs/primitives.hpp"
#include "device/specs/updates.hpp"
#include "device/specs/windows.hpp"

namespace lockstep::kernels {

/// Any kernel. It is a class and not an alias, so that other headers can declare it.
struct Spec : std::variant<
                  // primitives.hpp
                  Map, SumAxis, MaxAxis, CumulativeSum, Permute, Concat, Split, Slice,
                  SliceBackward, Constant, Gather, ScatterAdd, MatMul, Uniform,

                  // windows.hpp
                  Conv, ConvBackwardData, ConvBackwardWeights, MaxPool, MaxPoolBackward,
                  AveragePool, AveragePoolBackward,

                  // layers.hpp
                  Linear, SumOuterProducts, PackWeights, Attention, AttentionBackward, BatchMoments,
                  BatchStatistics, BatchNorm, BatchNormBackwardSums, ReluAndBatchNormSums,
                  BatchNormBackward, LayerNorm, LayerNormBackward, Dropout,

                  // losses.hpp
                  CrossEntropy, CrossEntropyBackward, LinearCrossEntropy, TopK, SumValues,

                  // updates.hpp
                  SumSquares, Decide, SgdUpdate, AdamWUpdate, LarsUpdate, LambDirection, LambUpdate,
                  TrackStatistics, AddOnGrid, RoundToFloat, Scale, Add> {
  using variant::variant;
};

}  // namespace lockstep::kernels
