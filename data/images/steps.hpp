// A list of transforms, parsed. Each step means what its namesake in torchvision does.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include <lockstep/data/transforms.hpp>

namespace lockstep::data {
namespace images {

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// To a size, whatever that does to the aspect ratio.
struct Resize {
  Size size;
};

/// Until the shorter side has a length.
struct ResizeShorter {
  std::int64_t length = 0;
};

/// Pads an image that is too small with black.
struct CenterCrop {
  Size size;
};

struct RandomCrop {
  Size size;
  /// Black pixels that are first added on every side.
  std::int64_t padding = 0;
};

struct RandomResizedCrop {
  Size size;
  /// The least share of the image's area that a crop has.
  double least_area = 0.08;
};

/// Swaps left and right.
struct Flip {
  double chance = 0.5;
};

using Move = std::variant<Resize, ResizeShorter, CenterCrop, RandomCrop, RandomResizedCrop, Flip>;

/// Turns x into (x - mean) / deviation. It has one value for all channels, or one for each.
struct Normalization {
  std::vector<float> means{0};
  std::vector<float> deviations{1};

  std::int64_t channels() const { return std::ssize(means); }
  float mean(std::int64_t channel) const { return means[channel % channels()]; }
  float deviation(std::int64_t channel) const { return deviations[channel % channels()]; }
  bool operator==(const Normalization&) const = default;
};

/// The steps of `transforms`, even if it is empty.
const Transforms::Steps& steps_of(const Transforms& transforms);

}  // namespace images

struct Transforms::Steps {
  /// The steps that move pixels, in order.
  std::vector<images::Move> moves;
  /// What is then done to their values.
  images::Normalization normalization;

  /// Null if there are none.
  static const Steps* in(const Transforms& transforms) { return transforms.steps_.get(); }
};

}  // namespace lockstep::data
