// However many crops, resizes and flips a list has, together they say where in the stored image
// each pixel of the result lies. So an image is resampled once, and only its visible part is
// decoded.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/range.hpp>

#include "data/images/steps.hpp"

namespace lockstep::data::images {

/// Along one axis, result pixel i is the sum over k < width of
/// `weights[i * width + k]` times stored pixel `used.begin + starts[i] + k`.
struct Taps {
  /// Never empty.
  Range used;
  std::int64_t width = 0;
  std::vector<std::int32_t> starts;
  std::vector<float> weights;
};

/// The rows or the columns of an image under transformation.
class Axis {
 public:
  /// The stored pixels as they are.
  explicit Axis(std::int64_t size);

  std::int64_t size() const { return size_; }
  std::int64_t stored_size() const { return stored_size_; }
  /// Stored pixels for each pixel of the result.
  double step() const { return step_; }

  /// What lies outside the image is black.
  void crop(std::int64_t offset, std::int64_t size);
  void resize(std::int64_t size);
  void flip() { mirrored_ = !mirrored_; }
  /// Gives the same result from a stored image that is `factor` times smaller.
  void reduce_stored(int factor);

  /// Pillow's bilinear filter: a triangle, which widens when it shrinks so that nothing aliases.
  void find_taps(Taps& taps) const;

 private:
  /// Whole stored pixels. Padding can carry them beyond any integer type.
  struct Stretch {
    double begin = 0;
    double end = 0;
  };

  Stretch stored_under(std::int64_t begin, std::int64_t end) const;

  std::int64_t size_;
  std::int64_t stored_size_;
  /// The result's pixel i is centered on `origin_ + (i + 0.5) * step_`, before any mirroring.
  double origin_ = 0;
  double step_ = 1;
  bool mirrored_ = false;
  /// The result's pixels that are not padding added since the last resize.
  Range shown_;
  /// What the last resize saw. Its filter reaches no further.
  Stretch window_;
  /// The part of the window that is not padding.
  Stretch picture_;
};

/// An image under transformation.
struct View {
  Axis rows;
  Axis columns;

  Size size() const { return {rows.size(), columns.size()}; }
};

/// Applies the moves with one example's random numbers, on which the result's size does not depend.
/// Throws BadExample if the image is too small for a random crop.
void apply(const std::vector<Move>& moves, const ExampleKey& key, View& view);

}  // namespace lockstep::data::images
