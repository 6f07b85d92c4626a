// Prepares the kernels that products.hpp does not. Memory, not arithmetic, sets their speed.
#pragma once

#include <memory>

#include <lockstep/device/kernel.hpp>

#include "cpu/threads.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cpu {

// moving.cpp
std::unique_ptr<Kernel> prepare(const kernels::Relayout&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Cast&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Transpose&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Concat&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Slice&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SliceBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Embedding&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::EmbeddingBackward&, const Operands&, Threads);

// arithmetic.cpp
std::unique_ptr<Kernel> prepare(const kernels::Add&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Multiply&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Repeat&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumAxis&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::GlobalPool&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::GlobalPoolBackward&, const Operands&, Threads);

// pooling.cpp
std::unique_ptr<Kernel> prepare(const kernels::MaxPool&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::MaxPoolBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AveragePool&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AveragePoolBackward&, const Operands&, Threads);

// elementwise.cpp
std::unique_ptr<Kernel> prepare(const kernels::Activate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::ActivateBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Dropout&, const Operands&, Threads);

// losses.cpp
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropy&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::CrossEntropyBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::TopK&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumScores&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumScoresBackward&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumValues&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SumValuesBackward&, const Operands&, Threads);

// updates.cpp
std::unique_ptr<Kernel> prepare(const kernels::SumSquares&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Decide&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::SgdUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::AdamWUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LarsUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LambDirection&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::LambUpdate&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::TrackStatistics&, const Operands&, Threads);

// combining.cpp
std::unique_ptr<Kernel> prepare(const kernels::AddOnGrid&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::RoundToFloat&, const Operands&, Threads);
std::unique_ptr<Kernel> prepare(const kernels::Scale&, const Operands&, Threads);

}  // namespace lockstep::cpu
