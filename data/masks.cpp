#include "data/masks.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "core/fail.hpp"

namespace lockstep::data {
namespace {

using MaskSizes = std::vector<std::int64_t>;

bool broadcasts(const MaskSizes& mask, const Shape& labels) {
  return std::ranges::equal(mask, labels, [](std::int64_t size, std::int64_t wanted) {
    return size == 1 || size == wanted;
  });
}

/// Returns the mask's shape with the rank of the labels, in each way that it might be meant. The
/// likeliest comes first.
std::vector<MaskSizes> readings_of(const Shape& mask, const Shape& labels,
                                   std::optional<int> channel_axis) {
  std::vector<MaskSizes> readings;
  const Shape example = labels.slice(1, labels.rank());
  if (squeezed(mask) == squeezed(labels)) readings.emplace_back(labels.begin(), labels.end());
  if (mask == Shape{labels[0]}) readings.emplace_back(labels.rank(), 1).front() = labels[0];
  if (mask.rank() > labels.rank()) return readings;
  MaskSizes padded(labels.rank() - mask.rank(), 1);
  padded.insert(padded.end(), mask.begin(), mask.end());
  if (channel_axis && mask.rank() < labels.rank()) {
    MaskSizes& sizes = readings.emplace_back(padded.begin() + 1, padded.end());
    sizes.insert(sizes.begin() + 1 + *channel_axis, 1);
  }
  if (squeezed(mask) == squeezed(example)) {
    readings.emplace_back(labels.begin(), labels.end()).front() = 1;
  }
  readings.push_back(std::move(padded));
  return readings;
}

MaskSizes aligned_mask(const StoredLabels& labels, std::optional<int> channel_axis) {
  const Shape& shape = labels.values.shape();
  const Shape& mask = labels.mask->values.shape();
  for (const MaskSizes& sizes : readings_of(mask, shape, channel_axis)) {
    if (broadcasts(sizes, shape)) return sizes;
  }
  reject(
      "the mask {} has the shape {}, which does not broadcast to the {} of {}. Give it their "
      "shape, with or without the channels and the examples.",
      labels.mask->name, to_string(mask), to_string(shape), labels.name);
}

std::vector<bool> flags_of(const NamedArray& mask) {
  const std::size_t size = size_of(mask.values.dtype());
  std::vector<bool> flags;
  std::array<float, 256> buffer{};
  for (std::span rest = mask.values.bytes(); !rest.empty();) {
    const std::span some = std::span(buffer).first(std::min(buffer.size(), rest.size() / size));
    convert(rest.data(), mask.values.dtype(), some.data(), DType::f32, std::ssize(some));
    rest = rest.subspan(some.size() * size);
    for (const float value : some) {
      if (value < 0 || value != std::trunc(value)) {
        reject("the mask {} has the value {:g}. Store 1 where a label counts, and 0 elsewhere.",
               mask.name, value);
      }
      flags.push_back(value != 0);
    }
  }
  return flags;
}

}  // namespace

Mask::Mask(const StoredLabels& labels, std::optional<int> channel_axis, bool hides_nan)
    : hides_nan_(hides_nan) {
  if (!labels.mask) return;
  const MaskSizes sizes = aligned_mask(labels, channel_axis);
  flags_ = flags_of(*labels.mask);
  const Shape& shape = labels.values.shape();
  places_ = {0};
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis > 0; stride *= sizes[axis--]) {
    const std::size_t inner = places_.size();
    for (std::size_t place = inner; place < inner * shape[axis]; ++place) {
      places_.push_back(places_[place - inner] + (sizes[axis] > 1 ? stride : 0));
    }
  }
  example_stride_ = sizes[0] > 1 ? stride : 0;
}

}  // namespace lockstep::data
