// Chooses cuDNN's engine for a pass of a convolution. Each pass is a graph of one operation: unlike
// the deprecated convolution calls, the graph API tells how each engine rounds and whether it is
// deterministic.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>

#include <cudnn.h>

#include "cuda/libraries/descriptor.hpp"
#include "cuda/libraries/shapes.hpp"

namespace lockstep::cuda {

/// What a pass of a convolution computes from the other two of x, w and y, or their gradients.
enum class ConvPass : std::uint8_t { y, dx, dw };

struct ConvProblem {
  Convolution convolution;
  ConvPass pass = ConvPass::y;
  Precision precision = Precision::fp32;
  /// Whether the result is added to what its tensor holds, with beta = 1.
  bool accumulates = false;
};

/// One of cuDNN's algorithms for a pass, with its settings.
struct Engine {
  bool uses_tensor_cores() const { return notes.contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE); }
  /// Whether its settings share each sum among several thread blocks (split-K).
  bool splits_sums() const;
  /// Engine 0 of each pass takes any problem and needs no workspace, but it is the slowest.
  bool is_last_resort() const { return index == 0; }

  /// cuDNN numbers the engines of each pass separately.
  std::int64_t index = 0;
  std::set<cudnnBackendNumericalNote_t> notes;
  std::map<cudnnBackendKnobType_t, std::int64_t> knobs;
};

/// Tells a graph, a heuristic or an execution plan which GPU it is for, before it is finalized.
/// cuDNN can also plan for a GPU that is only described, which is how the tests run it.
using SelectGpu = std::function<void(Descriptor&)>;

/// Selects the GPU of a handle.
SelectGpu gpu_of(cudnnHandle_t handle);

/// A pass with the first of cuDNN's engines that gives the same bits each time, and rounds no more
/// than the precision says.
class ConvPlan {
 public:
  /// Throws if there is no such engine.
  ConvPlan(const ConvProblem& problem, const SelectGpu& select_gpu);

  const Engine& engine() const { return engine_; }
  std::size_t workspace_bytes() const { return static_cast<std::size_t>(workspace_bytes_); }
  /// Writes the tensor that it computes. All are channels-last, and aligned as operands are.
  void run(cudnnHandle_t handle, const Launch& launch, const void* x, const void* w, const void* y,
           void* workspace);

 private:
  bool try_plan(const Descriptor& configuration, std::int64_t most_workspace_bytes,
                const SelectGpu& select_gpu);

  // A descriptor may refer to those declared before it, which must outlive it.
  Descriptor x_;
  Descriptor w_;
  Descriptor y_;
  Descriptor window_;
  Descriptor operation_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Descriptor configuration_{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  Engine engine_;
  std::int64_t workspace_bytes_ = 0;
  /// What `pack_` holds: x, w, y and the workspace. A run with other addresses makes a new pack.
  std::array<const void*, 4> addresses_{};
  Descriptor pack_{CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR};
};

}  // namespace lockstep::cuda
