// Draws examples as a grid of images, as torchvision's make_grid does, to check the augmentation.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <png.h>

#include <lockstep/data/sheet.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "data/images/decoder.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {
namespace {

constexpr std::int64_t tile_gap = 2;
constexpr std::uint8_t background = 128;
/// Smaller images are enlarged by a whole factor.
constexpr std::int64_t least_tile = 96;

/// The examples' images, one after the other, with the values that they had before normalization.
std::vector<float> read_images(const Source& source, std::span<const ExampleKey> examples,
                               const images::Normalization& normalization) {
  const ExampleBuffer example(source.fields());
  const Shape& shape = source.fields()[0].shape;
  const std::span image(static_cast<const float*>(example.addresses[0]), shape.elements());
  const std::int64_t plane = shape[1] * shape[2];
  std::vector<float> values;
  for (const ExampleKey& key : examples) {
    source.read(key, example.addresses);
    for (std::int64_t i = 0; i < std::ssize(image); ++i) {
      values.push_back(image[i] * normalization.stddev(i / plane) + normalization.mean(i / plane));
    }
  }
  return values;
}

std::vector<std::uint8_t> to_bytes(const std::vector<float>& values) {
  float least = 0;
  float most = 1;
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  std::vector<std::uint8_t> bytes(values.size());
  std::transform(values.begin(), values.end(), bytes.begin(), [&](float value) {
    return static_cast<std::uint8_t>(std::lrint((value - least) / (most - least) * 255));
  });
  return bytes;
}

std::string encode_png(const std::vector<std::uint8_t>& rgb, const images::Size& size) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(size.width),
                  .height = static_cast<png_uint_32>(size.height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(bytes, '\0');
  if (png_image_write_to_memory(&image, file.data(), &bytes, 0, rgb.data(), 0, nullptr) == 0) {
    fail("cannot encode the sheet: {}", image.message);
  }
  file.resize(bytes);
  return file;
}

}  // namespace

void write_sheet(const std::filesystem::path& path, const Source& source,
                 std::span<const ExampleKey> examples, const Transforms& applied) {
  const Field& field = source.fields().at(0);
  if (field.dtype != DType::f32 || field.shape.rank() != 3 || field.shape.elements() == 0) {
    reject("a sheet shows images, but the inputs of {} are {} {}.", source.name(),
           to_string(field.dtype), to_string(field.shape));
  }
  if (examples.empty()) reject("{} has no example to show on a sheet.", source.name());
  const std::int64_t height = field.shape[1];
  const std::int64_t width = field.shape[2];
  const std::int64_t zoom = (least_tile - 1) / std::max(height, width) + 1;
  const images::Size cell{height * zoom + tile_gap, width * zoom + tile_gap};
  const std::int64_t count = std::ssize(examples);
  const auto across = static_cast<std::int64_t>(std::ceil(std::sqrt(count)));
  const images::Size size{(count + across - 1) / across * cell.height + tile_gap,
                          across * cell.width + tile_gap};
  images::check_size(size);

  const std::vector<std::uint8_t> tiles =
      to_bytes(read_images(source, examples, Transforms::Parsed::of(applied).normalization));
  // With 2 channels it shows the first, and with more than 3 the first three.
  const std::int64_t channel_stride = field.shape[0] < 3 ? 0 : height * width;
  std::vector<std::uint8_t> rgb(size.height * size.width * 3, background);
  for (std::int64_t tile = 0; tile < count; ++tile) {
    const std::int64_t top = tile / across * cell.height + tile_gap;
    const std::int64_t left = tile % across * cell.width + tile_gap;
    for (std::int64_t y = 0; y < height * zoom; ++y) {
      const std::uint8_t* const from = &tiles[tile * field.shape.elements() + y / zoom * width];
      std::uint8_t* const to = &rgb[((top + y) * size.width + left) * 3];
      for (std::int64_t i = 0; i < width * zoom * 3; ++i) {
        to[i] = from[i % 3 * channel_stride + i / 3 / zoom];
      }
    }
  }
  io::write_atomically(path, encode_png(rgb, size));
}

}  // namespace lockstep::data
