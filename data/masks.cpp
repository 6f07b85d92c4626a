#include "data/masks.hpp"

#include <algorithm>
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
  const Shape& shape = labels.shape;
  const Shape& mask = labels.mask->shape;
  for (const MaskSizes& sizes : readings_of(mask, shape, channel_axis)) {
    if (broadcasts(sizes, shape)) return sizes;
  }
  reject(
      "the mask {} has the shape {}, which does not broadcast to the {} of {}. Give it their "
      "shape, with or without the channels and the examples.",
      labels.mask->name, to_string(mask), to_string(shape), labels.name);
}

std::vector<std::uint8_t> read_flags(const Array& mask, std::int64_t first, std::int64_t count) {
  std::vector<float> values(count);
  mask.read_as(DType::f32, first, count, values.data());
  std::vector<std::uint8_t> flags(count);
  std::ranges::transform(values, flags.begin(), [&](float value) {
    if (std::isnan(value)) return 0;
    if (value != 0 && value != 1 && (value < 0 || value != std::trunc(value))) {
      reject("the mask {} has the value {:g}. Store 1 where a label counts, and 0 elsewhere.",
             mask.name, value);
    }
    return value != 0 ? 1 : 0;
  });
  return flags;
}

/// Repeats each run of `inner` flags.
std::vector<std::uint8_t> repeat_runs(std::span<const std::uint8_t> flags, std::size_t inner,
                                      std::int64_t times) {
  std::vector<std::uint8_t> repeats(flags.size() * times);
  auto next = repeats.begin();
  for (; !flags.empty(); flags = flags.subspan(inner)) {
    for (std::int64_t i = 0; i < times; ++i) next = std::copy_n(flags.begin(), inner, next);
  }
  return repeats;
}

}  // namespace

Mask::Mask(const StoredLabels& labels, std::optional<int> channel_axis, bool hides_nan)
    : hides_nan_(hides_nan), mask_(labels.mask), labels_(labels.shape) {
  if (mask_) sizes_ = Shape(aligned_mask(labels, channel_axis));
}

Mask::Flags Mask::of(std::int64_t example) const {
  if (!mask_) return {hides_nan_};
  const std::int64_t count = sizes_.elements() / sizes_[0];
  std::vector<std::uint8_t> flags = read_flags(*mask_, sizes_[0] > 1 ? example * count : 0, count);
  std::size_t inner = 1;
  for (int axis = labels_.rank() - 1; axis > 0; inner *= labels_[axis--]) {
    if (sizes_[axis] != labels_[axis]) flags = repeat_runs(flags, inner, labels_[axis]);
  }
  return {hides_nan_, std::move(flags)};
}

void Mask::will_read(Range examples) const {
  if (!mask_ || sizes_[0] == 1) return;
  const std::int64_t count = sizes_.elements() / sizes_[0];
  mask_->will_read({examples.begin * count, examples.end * count});
}

}  // namespace lockstep::data
