#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <lockstep/core/dtype.hpp>

#include "data/images/geometry.hpp"

namespace lockstep::data::images {

/// A color pixel has four samples: red, green, blue, and one that fills a vector register.
constexpr int color_lanes = 4;

/// Borrows a part of a stored image.
struct Pixels {
  /// The part's top left pixel.
  std::byte* corner = nullptr;
  std::int64_t row_bytes = 0;
  /// The samples' type: u8 or u16, whose whole range stands for 0 to 1, or f32.
  DType sample = DType::u8;
  /// How many samples a pixel has: 1 or `color_lanes`.
  int lanes = 1;
};

/// Makes planes of floats from stored pixels. It keeps its memory from one image to the next.
class Resampler {
 public:
  /// Prepares for one image. If it is `transposed`, the view's rows are the stored columns.
  void prepare(const View& view, bool transposed);

  /// The part of the stored image that `write` reads.
  Range rows() const { return rows_.used; }
  Range columns() const { return columns_.used; }

  /// Writes one plane of the image `to`, or from color pixels three, starting with `channel`.
  void write(const Pixels& pixels, const Normalization& normalization, std::int64_t channel,
             float* to);

 private:
  template <class Sample>
  void blend_rows(const Pixels& pixels, std::int64_t row);

  Taps rows_;
  Taps columns_;
  bool transposed_ = false;
  /// One row, resampled vertically but not yet horizontally.
  std::vector<float> line_;
};

}  // namespace lockstep::data::images
