// The geometry of a convolution in one to three dimensions, as lists of pixels.
//
// A pass computes each pixel of its target from a patch of its source: one pixel for each tap, or
// position in the window. The target is cut into bands along its first spatial axis. What a band
// reads of the source is staged: copied, with zeros where it has none. There, a tap of a pixel lies
// at an offset for the pixel plus one for the tap.
//
// In the backward pass with a stride, only some taps reach a pixel of dx. The pixels that share
// their taps form a phase. The forward pass has one phase.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <lockstep/core/range.hpp>

#include "cpu/conv/conv.hpp"

namespace lockstep::cpu {

using Offsets = std::vector<std::int64_t>;

/// Each of `outer` plus each of `inner`, in the order of nested loops.
Offsets sums_of(const Offsets& outer, const Offsets& inner);

Offsets times(Offsets offsets, std::int64_t factor);

/// The first `count` multiples of `stride`.
Offsets multiples(std::int64_t count, std::int64_t stride = 1);

class Patches {
 public:
  /// The forward pass goes from x to y, and the backward pass from dy to dx.
  enum class Pass : std::uint8_t { forward, backward };

  struct Phase {
    /// For each pixel, its place in the band of the target, and that of its patch in the stage.
    Offsets targets{0}, origins{0};
    /// For each tap, its number in the window, and its place from a patch's origin on.
    Offsets taps{0}, sources{0};
  };

  Patches(const Convolution& conv, Pass pass);

  const std::vector<Phase>& phases() const { return phases_; }
  /// The bands of the whole batch. They follow each other in the target.
  std::int64_t bands() const { return bands_; }
  std::int64_t band_pixels() const { return band_pixels_; }

  /// The stage has lines along the last axis.
  std::int64_t lines() const { return axes_[0].staged * axes_[1].staged; }
  std::int64_t line_pixels() const { return axes_[2].staged; }
  std::int64_t staged_pixels() const { return lines() * line_pixels(); }
  /// The pixels of a line that the source has, and how far apart it has them.
  Range inside() const { return inside_; }
  std::int64_t step() const { return axes_[2].step; }

  /// The first of those pixels in the batch of the source, or -1 if the line is all zeros.
  std::int64_t source_of(std::int64_t band, std::int64_t line) const;

 private:
  /// Along one axis, staged pixel `i` is pixel `first + i * step` of a source with `size` pixels.
  struct Reach {
    Reach() = default;
    /// For `targets` of the target's `target_size` pixels.
    Reach(const kernels::ConvAxis& window, Pass pass, std::int64_t source_size,
          std::int64_t target_size, std::int64_t targets);

    std::int64_t size = 1, first = 0, step = 1, staged = 1;
    std::vector<Phase> phases;
  };

  std::array<Reach, 3> axes_;
  std::vector<Phase> phases_{1};
  std::int64_t bands_ = 0, bands_per_example_ = 0, band_pixels_ = 0;
  /// How much further down the source the next band begins.
  std::int64_t advance_ = 0;
  Range inside_;
};

}  // namespace lockstep::cpu
