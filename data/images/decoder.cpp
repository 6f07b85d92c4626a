#include "data/images/decoder.hpp"

#include <array>
#include <new>

#include <libexif/exif-data.h>

#include "core/text.hpp"
#include "data/images/images.hpp"

namespace lockstep::data::images {
namespace {

constexpr std::string_view jpeg_signature = "\xFF\xD8\xFF";
constexpr std::string_view png_signature = "\x89PNG\r\n\x1A\n";

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// What files that are named like a JPEG or a PNG often turn out to be.
std::string_view impostor(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  if (bytes.starts_with("GIF8")) return "a GIF";
  if (bytes.starts_with("BM")) return "a BMP";
  if (bytes.starts_with("RIFF")) return "a WebP";
  if (bytes.starts_with("II*") || bytes.starts_with({"MM\0*", 4})) return "a TIFF";
  if (bytes.size() > 8 && bytes.substr(4).starts_with("ftyp")) return "a HEIC or an AVIF";
  if (bytes.starts_with("<")) return "a web page";
  return "in an unknown format";
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) {
  return text_of(bytes).starts_with(jpeg_signature) || text_of(bytes).starts_with(png_signature);
}

std::unique_ptr<Decoder> open_image(std::span<const std::byte> encoded) {
  if (text_of(encoded).starts_with(jpeg_signature)) return open_jpeg(encoded);
  if (text_of(encoded).starts_with(png_signature)) return open_png(encoded);
  refuse("the image is {}, not a JPEG or a PNG. Replace or remove it.", impostor(text_of(encoded)));
}

void check_size(const Size& size) {
  if (size.height > most_pixels / size.width) {
    refuse("an image of {}x{} pixels is past the limit of {} pixels. Make it smaller.", size.height,
           size.width, format_count(most_pixels));
  }
}

void refuse_cut_short(std::string_view format) {
  refuse("the {} is cut short. Copy it again, or remove it.", format);
}

void refuse_damaged(std::string_view format, std::string_view detail) {
  refuse("the {} cannot be decoded ({}). Replace or remove it.", format, detail);
}

Orientation orientation_of(std::span<const unsigned char> exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(),
                                                                   exif_data_unref);
  if (data == nullptr) throw std::bad_alloc();
  // Otherwise it makes up every tag that the standard asks for.
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), exif.data(), static_cast<unsigned>(exif.size()));
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return {};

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
  const ExifShort tag = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return tag < by_tag.size() ? by_tag[tag] : Orientation{};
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
