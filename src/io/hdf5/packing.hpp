// What a variable's stored numbers stand for, by the conventions of NetCDF and CF.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include <lockstep/core/dtype.hpp>

namespace lockstep::io::hdf5 {

struct Packing {
  /// The type that the stored bits have. The attribute _Unsigned may change it.
  DType dtype = DType::f32;
  /// A value is the stored number times `scale`, plus `offset`.
  double scale = 1;
  double offset = 0;
  /// Whether the product is rounded to f32, as NumPy does where no operand is wider.
  bool rounds_to_f32 = false;
  /// These stored numbers mark a missing value, as do those beyond the bounds.
  std::vector<double> missing = {};
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  /// Some archives state the bounds of packed integers as floats, in the values' own units.
  bool bounds_are_unpacked = false;

  bool is_scaled() const { return scale != 1 || offset != 0; }
  bool marks_missing() const;
  /// Converts stored elements to values, with NaN for those that are missing.
  void unpack(std::span<const std::byte> stored, std::span<float> to) const;
};

}  // namespace lockstep::io::hdf5
