#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep {

/// An operation of your own for CPUs, written for one example in PyTorch's layout. An input that is
/// not per example, such as a parameter, comes whole each time. The output is f32.
struct LOCKSTEP_API CpuFunction {
  /// The inputs, which both the forward and the backward pass read.
  struct LOCKSTEP_API Pass {
    std::span<const TensorView> inputs;

    /// The elements of one input. Throws unless they are of type T.
    template <class T = float>
    std::span<const T> input(std::size_t index) const {
      const TensorView& view = checked(index, dtype_of<T>());
      return {static_cast<const T*>(view.data), static_cast<std::size_t>(view.shape.elements())};
    }

   private:
    const TensorView& checked(std::size_t index, DType dtype) const;
  };

  struct Forward : Pass {
    /// The output holds zeros when `forward` is called.
    std::span<float> output;
  };

  struct Backward : Pass {
    std::span<const float> output;
    std::span<const float> output_gradient;
    /// One for each input, and empty unless that is f32. Add to them: a parameter's already holds
    /// what the examples before this one gave.
    std::span<const std::span<float>> input_gradients;
  };

  /// The function's name and all its settings, such as "huber 0.5". Ranks compare it to check that
  /// they have the same model.
  std::string name;
  /// The output's shape from the inputs'. It throws InputError for inputs that do not fit. Without
  /// one, all inputs must have one shape, which the output has too.
  std::function<Shape(std::span<const Shape> inputs)> shape;
  std::function<void(const Forward& pass)> forward;
  /// It is required if the loss depends on a parameter through the function.
  std::function<void(const Backward& pass)> backward;

  /// Records a copy of the function, and returns its output.
  Value operator()(const std::vector<Value>& inputs) const;
};

}  // namespace lockstep
