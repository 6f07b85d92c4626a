// The hand-written kernels, for the GPU that is current. Layout::image is [batch, height, width,
// channels].
#pragma once

#include <memory>

#include <lockstep/device/kernel.hpp>

#include "device/kernel_specs.hpp"

namespace lockstep::cuda {

// map.cu
std::unique_ptr<Kernel> prepare(const kernels::Map&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Add&, const Operands&);

// reductions.cu
std::unique_ptr<Kernel> prepare(const kernels::SumAxis&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::MaxAxis&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::CumulativeSum&, const Operands&);

// copies.cu
std::unique_ptr<Kernel> prepare(const kernels::Permute&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Concat&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Split&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Slice&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::SliceBackward&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Constant&, const Operands&);

// indexing.cu
std::unique_ptr<Kernel> prepare(const kernels::Gather&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::ScatterAdd&, const Operands&);

// random.cu
std::unique_ptr<Kernel> prepare(const kernels::Uniform&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Dropout&, const Operands&);

// pooling.cu
std::unique_ptr<Kernel> prepare(const kernels::MaxPool&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::MaxPoolBackward&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::AveragePool&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::AveragePoolBackward&, const Operands&);

// norms.cu
std::unique_ptr<Kernel> prepare(const kernels::BatchMoments&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::BatchStatistics&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::BatchNorm&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackwardSums&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::ReluAndBatchNormSums&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::BatchNormBackward&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::LayerNorm&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::LayerNormBackward&, const Operands&);

// losses.cu
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropy&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::TopK&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::SumValues&, const Operands&);

// libraries/pack_weights.cpp
std::unique_ptr<Kernel> prepare(const kernels::PackWeights&, const Operands&);

// updates.cu
std::unique_ptr<Kernel> prepare(const kernels::SumSquares&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Decide&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::SgdUpdate&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::AdamWUpdate&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::LarsUpdate&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::LambDirection&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::LambUpdate&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::TrackStatistics&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat&, const Operands&);
std::unique_ptr<Kernel> prepare(const kernels::Scale&, const Operands&);

}  // namespace lockstep::cuda
