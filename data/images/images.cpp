#include "data/images/images.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/decoder.hpp"
#include "data/images/geometry.hpp"
#include "data/images/resample.hpp"

namespace lockstep::data::images {
namespace {

View upright(const Header& header) {
  View view{Axis(header.size.height), Axis(header.size.width)};
  if (header.orientation.transposed) std::swap(view.rows, view.columns);
  if (header.orientation.upside_down) view.rows.flip();
  if (header.orientation.mirrored) view.columns.flip();
  return view;
}

/// Lets the decoder shrink the image as far as it can without dropping below the result's size.
int reduce(View& view, const Decoder& decoder) {
  const double step = std::min(view.rows.step(), view.columns.step());
  int reduction = decoder.greatest_reduction();
  while (reduction > 1 && reduction > step) reduction /= 2;
  view.rows.reduce_stored(reduction);
  view.columns.reduce_stored(reduction);
  return reduction;
}

/// In place, with the weights of ITU-R BT.601 in 16 bits.
template <class Sample>
void keep_luma(Pixels& pixels, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    auto* const line = reinterpret_cast<Sample*>(pixels.corner + row * pixels.row_bytes);
    for (std::int64_t column = 0; column < columns; ++column) {
      const Sample* const color = line + column * color_lanes;
      line[column] = static_cast<Sample>(
          (color[0] * 19595U + color[1] * 38470U + color[2] * 7471U + 0x8000U) >> 16U);
    }
  }
  pixels.lanes = 1;
}

}  // namespace

Shape probe(std::span<const std::byte> encoded) {
  const Header header = open_image(encoded)->header();
  const Size size = upright(header).size();
  return {header.color ? 3 : 1, size.height, size.width};
}

Shape transformed_shape(const Shape& image, const Transforms& transforms) {
  if (transforms.empty()) return image;
  if (image.rank() != 3 || image.elements() == 0) {
    reject("transforms need images, of the shape [channels, height, width], but the inputs are {}.",
           to_string(image));
  }
  check_size({image[1], image[2]});
  const Transforms::Steps& steps = steps_of(transforms);
  const std::int64_t normalized = steps.normalization.channels();
  if (normalized != 1 && normalized != image[0] && (normalized != 3 || image[0] != 1)) {
    reject("normalize has {}, but the images have {}. Give one mean, or one for each channel.",
           plural(normalized, "mean"), plural(image[0], "channel"));
  }
  View view{Axis(image[1]), Axis(image[2])};
  apply(steps.moves, {}, view);
  check_size(view.size());
  return {std::max(image[0], normalized), view.rows.size(), view.columns.size()};
}

void load(std::span<const std::byte> encoded, const Transforms& transforms, const ExampleKey& key,
          const Shape& shape, float* to) {
  // Only memory outlives a call, and no result depends on it.
  thread_local Resampler resampler;
  thread_local PixelMemory memory;

  const Transforms::Steps& steps = steps_of(transforms);
  if (shape.rank() != 3 || (shape[0] != 1 && shape[0] != 3) ||
      steps.normalization.channels() > shape[0]) {
    reject("images cannot become inputs of the shape {}. Check the data and the transforms.",
           to_string(shape));
  }
  const std::unique_ptr<Decoder> decoder = open_image(encoded);
  const Header header = decoder->header();
  View view = upright(header);
  apply(steps.moves, key, view);
  if (view.size() != Size{shape[1], shape[2]}) {
    refuse(
        "the image comes out {}x{} pixels, where the inputs are {}x{}. Give all one size with a "
        "transform, such as --augment resize:{}x{}.",
        view.rows.size(), view.columns.size(), shape[1], shape[2], shape[1], shape[2]);
  }

  const int reduction = reduce(view, *decoder);
  resampler.aim(view, header.orientation.transposed);
  Pixels pixels = decoder->decode(reduction, resampler.rows(), resampler.columns(), memory);
  if (pixels.lanes == color_lanes && shape[0] == 1) {
    const auto keep =
        pixels.sample == DType::u8 ? keep_luma<std::uint8_t> : keep_luma<std::uint16_t>;
    keep(pixels, resampler.rows().size(), resampler.columns().size());
  }
  for (std::int64_t channel = 0; channel < shape[0]; channel += pixels.lanes) {
    resampler.write(pixels, steps.normalization, channel, to);
  }
}

void transform(float* image, const Shape& stored, const Transforms& transforms,
               const ExampleKey& key, Resampler& resampler, float* to) {
  const Transforms::Steps& steps = steps_of(transforms);
  const std::int64_t height = stored[1];
  const std::int64_t width = stored[2];
  View view{Axis(height), Axis(width)};
  apply(steps.moves, key, view);
  resampler.aim(view, false);
  const std::int64_t channels = std::max(stored[0], steps.normalization.channels());
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const std::int64_t row = channel % stored[0] * height + resampler.rows().begin;
    float* const corner = &image[row * width + resampler.columns().begin];
    const Pixels plane{reinterpret_cast<std::byte*>(corner), width * std::int64_t{sizeof(float)},
                       DType::f32};
    resampler.write(plane, steps.normalization, channel, to);
  }
}

void note_transforms(const Transforms& transforms, Encoding& encoding) {
  const Transforms fixed = transforms.for_evaluation();
  if (fixed.empty()) return;
  encoding.transforms += (encoding.transforms.empty() ? "" : ",") + fixed.to_string();
}

}  // namespace lockstep::data::images
