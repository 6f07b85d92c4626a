// How a kernel that writes its output in order finds the elements of a broadcast or permuted input.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <lockstep/device/kernel.hpp>

#include "device/specs/primitives.hpp"

namespace lockstep {
inline namespace backend {

/// The axes of an output, in the order of its memory, and how far each steps through an input.
/// Axes that step as one are merged. There is always an axis, and a GPU's kernel may take a copy.
struct Strides {
  struct Axis {
    std::int64_t size = 1;
    std::int64_t stride = 0;
  };

  /// For an input of a Map, which repeats along its axes of size 1.
  static Strides of_broadcast(const TensorType& input, const TensorType& output);
  /// For the input of a Permute that has `elements` in all.
  static Strides of_permutation(const kernels::Permute& spec, std::int64_t elements);

  /// Appends an innermost axis.
  void append(Axis axis);

  constexpr const Axis& innermost() const { return axes[rank - 1]; }
  /// Whether the input's elements lie like the output's.
  constexpr bool is_dense() const { return rank == 1 && axes[0].stride == 1; }
  /// Whether one element of the input serves all of the output.
  constexpr bool is_constant() const { return rank == 1 && axes[0].stride == 0; }

  /// The input's element for the output's element `index`.
  constexpr std::int64_t offset_of(std::int64_t index) const {
    std::int64_t offset = 0;
    for (int axis = rank - 1; axis > 0; --axis) {
      offset += index % axes[axis].size * axes[axis].stride;
      index /= axes[axis].size;
    }
    return offset + index * axes[0].stride;
  }

  int rank = 1;
  std::array<Axis, Shape::max_rank> axes{};
};

/// Gives each instruction of a Map a register for its result, and reuses those that are free. An
/// instruction may get the register of one of its arguments. Loads and constants get one that
/// nothing else uses, so that a device may fill them once.
std::vector<int> assign_registers(const kernels::Map& map);

}  // namespace backend
}  // namespace lockstep
