// Image transforms, which mean what their namesakes in torchvision do. However many crops, resizes
// and flips a list has, together they say where in the stored image each pixel of the result lies.
// So an image is resampled once, and only its visible part is decoded.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/data/transforms.hpp>

namespace lockstep::data::images {

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// Resizes to a size, whatever that does to the aspect ratio.
struct Resize {
  Size size;
};

/// Resizes until the shorter side has this length.
struct ResizeShorter {
  std::int64_t length = 0;
};

/// Pads an image that is too small with black.
struct CenterCrop {
  Size size;
};

struct RandomCrop {
  Size size;
  /// How many black pixels are first added on every side.
  std::int64_t padding = 0;
};

struct RandomResizedCrop {
  Size size;
  /// The least share of the image's area that a crop has.
  double least_area = 0.08;
};

/// Swaps left and right.
struct Flip {
  double probability = 0.5;
};

using GeometricOp =
    std::variant<Resize, ResizeShorter, CenterCrop, RandomCrop, RandomResizedCrop, Flip>;

/// Turns x into (x - mean) / stddev. It has one value for all channels, or one for each.
struct Normalization {
  std::vector<float> means{0};
  std::vector<float> stddevs{1};

  std::int64_t channels() const { return std::ssize(means); }
  float mean(std::int64_t channel) const { return means[channel % channels()]; }
  float stddev(std::int64_t channel) const { return stddevs[channel % channels()]; }
  bool operator==(const Normalization&) const = default;
};

/// Along one axis, result pixel i is the sum over k < width of
/// `weights[i * width + k]` times stored pixel `used.begin + starts[i] + k`.
struct Taps {
  /// The stored pixels that are read. There is at least one.
  Range used;
  std::int64_t width = 0;
  std::vector<std::int32_t> starts;
  std::vector<float> weights;
};

/// The rows or the columns of an image under transformation.
class Axis {
 public:
  /// Starts with the stored pixels as they are.
  explicit Axis(std::int64_t size);

  std::int64_t size() const { return size_; }
  std::int64_t stored_size() const { return stored_size_; }
  /// How many stored pixels each pixel of the result spans.
  double step() const { return step_; }

  /// What lies outside the image is black.
  void crop(std::int64_t offset, std::int64_t size);
  void resize(std::int64_t size);
  void flip() { mirrored_ = !mirrored_; }
  /// Gives the same result from a stored image that is `factor` times smaller.
  void downscale_stored(int factor);

  /// Pillow's bilinear filter: a triangle, which widens when it shrinks so that nothing aliases.
  void find_taps(Taps& taps) const;

 private:
  /// A range of whole stored pixels. Padding can carry it beyond any integer type.
  struct Interval {
    double begin = 0;
    double end = 0;
  };

  Interval stored_under(std::int64_t begin, std::int64_t end) const;

  std::int64_t size_;
  std::int64_t stored_size_;
  /// The result's pixel i is centered on `origin_ + (i + 0.5) * step_`, before any mirroring.
  double origin_ = 0;
  double step_ = 1;
  bool mirrored_ = false;
  /// The result's pixels that are not padding added since the last resize.
  Range shown_;
  /// The input of the last resize, beyond which its filter does not reach.
  Interval window_;
  /// The part of the window that is not padding.
  Interval picture_;
};

/// An image under transformation.
struct View {
  Axis rows;
  Axis columns;

  Size size() const { return {rows.size(), columns.size()}; }
};

/// Applies the transforms with one example's random numbers. The result's size does not depend on
/// those. Throws BadExample if the image is too small for a random crop.
void apply(const std::vector<GeometricOp>& ops, const ExampleKey& key, View& view);

}  // namespace lockstep::data::images

struct lockstep::data::Transforms::Parsed {
  /// The transforms that move pixels, in order.
  std::vector<images::GeometricOp> ops;
  /// What is then done to the pixels' values.
  images::Normalization normalization;

  /// The parsed form of `transforms`, even if it is empty.
  static const Parsed& of(const Transforms& transforms);
};
