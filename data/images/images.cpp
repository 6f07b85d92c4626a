// The path of an image to the model's input: read the header, compose the transforms into one view,
// decode the visible part, and resample it. `transform` does the same for another source's floats.
#include "data/images/images.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/images/decoder.hpp"
#include "data/images/geometry.hpp"
#include "data/images/resample.hpp"
#include "data/sampling/stored.hpp"

namespace lockstep::data {
namespace images {
namespace {

View upright(const Header& header) {
  View view{Axis(header.size.height), Axis(header.size.width)};
  if (header.orientation.transposed) std::swap(view.rows, view.columns);
  if (header.orientation.upside_down) view.rows.flip();
  if (header.orientation.mirrored) view.columns.flip();
  return view;
}

/// Lets the decoder shrink the image as far as it can without dropping below the result's size.
int choose_downscale(View& view, const Decoder& decoder) {
  const double step = std::min(view.rows.step(), view.columns.step());
  int downscale = decoder.largest_downscale();
  while (downscale > 1 && downscale > step) downscale /= 2;
  view.rows.downscale_stored(downscale);
  view.columns.downscale_stored(downscale);
  return downscale;
}

/// Converts color to grey in place, with the weights of ITU-R BT.601 in 16 bits.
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
  const Transforms::Parsed& parsed = Transforms::Parsed::of(transforms);
  const std::int64_t normalized = parsed.normalization.channels();
  if (normalized != 1 && normalized != image[0] && (normalized != 3 || image[0] != 1)) {
    reject("normalize has {}, but the images have {}. Give one mean, or one for each channel.",
           plural(normalized, "mean"), plural(image[0], "channel"));
  }
  View view{Axis(image[1]), Axis(image[2])};
  apply(parsed.ops, {}, view);
  check_size(view.size());
  return {std::max(image[0], normalized), view.rows.size(), view.columns.size()};
}

void load(std::span<const std::byte> encoded, const Transforms& transforms, const ExampleKey& key,
          const Shape& shape, float* to) {
  // Only memory outlives a call, and no result depends on it.
  thread_local Resampler resampler;
  thread_local PixelMemory memory;

  const Transforms::Parsed& parsed = Transforms::Parsed::of(transforms);
  if (shape.rank() != 3 || (shape[0] != 1 && shape[0] != 3) ||
      parsed.normalization.channels() > shape[0]) {
    reject("images cannot become inputs of the shape {}. Check the data and the transforms.",
           to_string(shape));
  }
  const std::unique_ptr<Decoder> decoder = open_image(encoded);
  const Header& header = decoder->header();
  View view = upright(header);
  apply(parsed.ops, key, view);
  if (view.size() != Size{shape[1], shape[2]}) {
    throw_bad_image(
        "the image comes out {}x{} pixels, where the inputs are {}x{}. Give all one size with a "
        "transform, such as `OpenOptions::transforms = Transforms(\"resize:{}x{}\")`.",
        view.rows.size(), view.columns.size(), shape[1], shape[2], shape[1], shape[2]);
  }

  const int downscale = choose_downscale(view, *decoder);
  resampler.prepare(view, header.orientation.transposed);
  Pixels pixels = decoder->decode(downscale, resampler.rows(), resampler.columns(), memory);
  if (pixels.lanes == color_lanes && shape[0] == 1) {
    const auto keep =
        pixels.sample == DType::u8 ? keep_luma<std::uint8_t> : keep_luma<std::uint16_t>;
    keep(pixels, resampler.rows().size(), resampler.columns().size());
  }
  for (std::int64_t channel = 0; channel < shape[0]; channel += pixels.lanes) {
    resampler.write(pixels, parsed.normalization, channel, to);
  }
}

void transform(float* image, const Shape& stored, const Transforms& transforms,
               const ExampleKey& key, Resampler& resampler, float* to) {
  const Transforms::Parsed& parsed = Transforms::Parsed::of(transforms);
  const std::int64_t height = stored[1];
  const std::int64_t width = stored[2];
  View view{Axis(height), Axis(width)};
  apply(parsed.ops, key, view);
  resampler.prepare(view, false);
  const std::int64_t channels = std::max(stored[0], parsed.normalization.channels());
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const std::int64_t row = channel % stored[0] * height + resampler.rows().begin;
    float* const corner = &image[row * width + resampler.columns().begin];
    const Pixels plane{reinterpret_cast<std::byte*>(corner), width * std::int64_t{sizeof(float)},
                       DType::f32};
    resampler.write(plane, parsed.normalization, channel, to);
  }
}

void note_transforms(const Transforms& transforms, Encoding& encoding) {
  const Transforms fixed = transforms.for_evaluation();
  if (fixed.empty()) return;
  encoding.transforms += (encoding.transforms.empty() ? "" : ",") + fixed.to_string();
}

}  // namespace images

namespace {

/// Memory that a read needs. A read borrows it from its thread, so that transforms can be nested.
struct Scratch {
  std::vector<float> image;
  std::vector<void*> destinations;
  images::Resampler resampler;
};

/// Transforms images that another source gives as floats.
class TransformedSource final : public SourceWrapper, public StoredExamples {
 public:
  TransformedSource(Dataset dataset, Transforms transforms)
      : SourceWrapper(std::move(dataset)),
        transforms_(std::move(transforms)),
        fields_(inner().fields()) {
    Field& image = fields_.at(0);
    if (image.dtype != DType::f32) {
      reject("transforms need images, but the inputs of {} are of the type {}.", name(),
             to_string(image.dtype));
    }
    try {
      stored_ = std::exchange(image.shape, images::transformed_shape(image.shape, transforms_));
    } catch (const InputError& error) {
      reject("{}: {}", name(), error.what());
    }
  }

  const std::vector<Field>& fields() const override { return fields_; }

  Encoding encoding() const override {
    Encoding encoding = inner().encoding();
    encoding.input = fields_[0].shape;
    images::note_transforms(transforms_, encoding);
    return encoding;
  }

  void read(const ExampleKey& key, std::span<void* const> to) const override {
    thread_local Scratch idle;
    Scratch scratch = std::move(idle);
    scratch.image.resize(stored_.elements());
    scratch.destinations.assign(to.begin(), to.end());
    scratch.destinations[0] = scratch.image.data();
    inner().read(key, scratch.destinations);
    images::transform(scratch.image.data(), stored_, transforms_, key, scratch.resampler,
                      static_cast<float*>(to[0]));
    idle = std::move(scratch);
  }

  void read_label(const ExampleKey& key, void* to) const override {
    // Without labels, the last field is the image.
    if (fields_.size() == 1) return read(key, {&to, 1});
    inner().read_label(key, to);
  }

  Digest digest(std::int64_t id) const override { return digest_of_example(inner(), id); }

 private:
  Transforms transforms_;
  std::vector<Field> fields_;
  /// The shape of the inner source's images.
  Shape stored_;
};

}  // namespace

Dataset transform(Dataset dataset, const Transforms& transforms) {
  if (transforms.empty()) return dataset;
  return std::make_shared<TransformedSource>(std::move(dataset), transforms);
}

}  // namespace lockstep::data
