#include "data/images/decoder.hpp"

#include <array>
#include <cstring>
#include <new>
#include <string>

#include <libexif/exif-data.h>

#include "core/text.hpp"
#include "data/images/images.hpp"

namespace lockstep::data::images {
namespace {

using namespace std::string_view_literals;

using Open = std::unique_ptr<Decoder> (*)(std::span<const std::byte>);

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The decoder for a file's signature, or null. Records may hold raw pixels too, so the short
/// signatures of BMP and PNM count only with what must follow them.
Open opener_of(std::string_view bytes) {
  const auto has = [&](std::size_t at, std::string_view text) {
    return at < bytes.size() && bytes.substr(at).starts_with(text);
  };
  const auto has_one_of = [&](std::size_t at, std::string_view letters) {
    return at < bytes.size() && letters.find(bytes[at]) != letters.npos;
  };
  if (has(0, "\xFF\xD8\xFF")) return open_jpeg;
  if (has(0, "\x89PNG\r\n\x1A\n")) return open_png;
  if (has(0, "RIFF") && has(8, "WEBP")) return open_webp;
  for (const std::string_view tiff : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (has(0, tiff)) return open_tiff;
  }
  // Byte 14 is the size of a BMP's header, which has had these values.
  if (has(0, "BM") && has_one_of(14, "\x0C\x28\x34\x38\x40\x6C\x7C") && has(15, "\0\0\0"sv)) {
    return open_bmp;
  }
  if (has(0, "P") && has_one_of(1, "123456") && has_one_of(2, " \t\r\n") &&
      has_one_of(3, " \t\r\n#0123456789")) {
    return open_pnm;
  }
  return nullptr;
}

/// What files that are named like an image often turn out to be.
std::string_view describe_format(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  if (bytes.starts_with("GIF8")) return "a GIF";
  if (bytes.size() > 8 && bytes.substr(4).starts_with("ftyp")) return "a HEIC or an AVIF";
  if (bytes.starts_with("<")) return "a web page";
  return "in an unknown format";
}

/// Whether all pixels have one color, but not one alpha.
bool lies_in_alpha(const Pixels& pixels, const Size& size) {
  const std::size_t sample = size_of(pixels.sample);
  const std::byte* const first = pixels.corner;
  bool alpha_varies = false;
  for (std::int64_t row = 0; row < size.height; ++row) {
    const std::byte* pixel = first + row * pixels.row_bytes;
    for (std::int64_t column = 0; column < size.width; ++column, pixel += color_lanes * sample) {
      if (std::memcmp(pixel, first, 3 * sample) != 0) return false;
      alpha_varies = alpha_varies || std::memcmp(pixel, first, color_lanes * sample) != 0;
    }
  }
  return alpha_varies;
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) {
  return opener_of(text_of(bytes)) != nullptr;
}

std::unique_ptr<Decoder> open_image(std::span<const std::byte> encoded) {
  if (const Open open = opener_of(text_of(encoded))) return open(encoded);
  throw_bad_image(
      "the image is {}, not a JPEG, PNG, WebP, TIFF, BMP, PPM or PGM. Replace or remove it.",
      describe_format(text_of(encoded)));
}

Pixels part_of(const Pixels& whole, const Size& size, Range rows, Range columns) {
  if (whole.lanes == color_lanes && lies_in_alpha(whole, size)) {
    throw_bad_image(
        "the image has one color, and its shape lies only in its alpha channel, which is not read. "
        "Flatten such images onto a background of another color.");
  }
  Pixels part = whole;
  part.corner += rows.begin * whole.row_bytes + columns.begin * whole.lanes * size_of(whole.sample);
  return part;
}

void check_size(const Size& size) {
  if (size.height <= 0 || size.width <= 0)
    throw_bad_image("the image has no pixels. Replace or remove it.");
  if (size.height > most_pixels / size.width) {
    throw_bad_image("an image of {}x{} pixels is past the limit of {} pixels. Make it smaller.",
                    size.height, size.width, format_count(most_pixels));
  }
}

Orientation orientation_of_tag(unsigned tag) {
  constexpr std::array<Orientation, 9> by_tag{{
      {},
      {},
      {.mirrored = true},
      {.upside_down = true, .mirrored = true},
      {.upside_down = true},
      {.transposed = true},
      {.transposed = true, .mirrored = true},
      {.transposed = true, .upside_down = true, .mirrored = true},
      {.transposed = true, .upside_down = true},
  }};
  return tag < by_tag.size() ? by_tag[tag] : Orientation{};
}

Orientation orientation_of(std::span<const unsigned char> exif) {
  std::string block(text_of(std::as_bytes(exif)));
  if (!block.starts_with(exif_signature)) block.insert(0, exif_signature);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(),
                                                                   exif_data_unref);
  if (data == nullptr) throw std::bad_alloc();
  // With this option, libexif would make up every tag that the standard asks for.
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()),
                      static_cast<unsigned>(block.size()));
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return {};
  return orientation_of_tag(exif_get_short(entry->data, exif_data_get_byte_order(data.get())));
}

std::byte* PixelMemory::reserve(std::int64_t bytes) {
  // One giant among ordinary images should not hold its memory for the rest of the run.
  constexpr std::int64_t most_spare = std::int64_t{64} << 20;
  if (bytes > size_ || size_ - bytes > most_spare) {
    bytes_.reset();
    size_ = 0;
    bytes_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    size_ = bytes;
  }
  return bytes_.get();
}

}  // namespace lockstep::data::images
