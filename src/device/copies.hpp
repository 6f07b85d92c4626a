// How the kernels that copy, gather and scatter see their operands, on every device. A GPU's kernel
// may take a copy of these structs.
#pragma once

#include <cstdint>
#include <optional>

#include <lockstep/device/kernel.hpp>

#include "device/kernel_parts.hpp"
#include "device/strides.hpp"

namespace lockstep {
inline namespace backend {

/// The bytes from an axis on, which counts from the end.
inline std::int64_t bytes_from(const TensorType& type, int axis) {
  return Rows(type.shape, axis).width * static_cast<std::int64_t>(size_of(type.dtype));
}

/// A permutation that changes the innermost axis. For each place on the other axes, it transposes a
/// matrix [rows, columns] of the input.
struct Transposes {
  /// There are none if the innermost axis stays.
  static std::optional<Transposes> of(const Strides& strides) {
    std::int64_t step = 1;
    for (int axis = 0; axis < strides.rank; ++axis) step *= strides.axes[axis].size;
    Transposes all{.rows = strides.innermost().size, .x_pitch = strides.innermost().stride};
    for (int axis = 0; axis < strides.rank - 1; ++axis) {
      const auto [size, stride] = strides.axes[axis];
      step /= size;
      if (stride == 1) {
        all.columns = size;
        all.y_pitch = step;
      } else {
        all.count *= size;
        all.x_starts.append({size, stride});
        all.y_starts.append({size, step});
      }
    }
    return all.columns > 0 ? std::optional(all) : std::nullopt;
  }

  std::int64_t count = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// From one row to the next, in the input and in the output.
  std::int64_t x_pitch = 0;
  std::int64_t y_pitch = 0;
  /// Where each matrix begins.
  Strides x_starts;
  Strides y_starts;
};

/// The operands of a Gather or a ScatterAdd. The indices point into the table [outer, n, inner].
/// The other operand is [outer, m, inner].
struct Indexing {
  Indexing(const TensorType& table, const TensorType& indices)
      : outer(table.shape[0]),
        n(table.shape[1]),
        m(indices.shape[1]),
        inner(table.shape[2]),
        indices_per_row(indices.shape[2]),
        indices_per_matrix(indices.shape[0] == 1 ? 0 : m * indices_per_row) {}

  /// Whether each index names a whole row of the table.
  constexpr bool names_rows() const { return indices_per_row == 1; }
  constexpr bool has(std::int32_t index) const { return index >= 0 && index < n; }
  /// Where the index for an element lies among the indices.
  constexpr std::int64_t place_of(std::int64_t matrix, std::int64_t row,
                                  std::int64_t column = 0) const {
    return matrix * indices_per_matrix + row * indices_per_row + (names_rows() ? 0 : column);
  }

  std::int64_t outer, n, m, inner;
  std::int64_t indices_per_row;
  std::int64_t indices_per_matrix;
};

}  // namespace backend
}  // namespace lockstep
