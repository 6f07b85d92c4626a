// BMP, PPM and PGM, through FreeImage. It is told the format, so that none of its other decoders
// ever sees a file.
#include <algorithm>
#include <utility>
#include <vector>

#include <FreeImage.h>

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

using Bitmap = std::unique_ptr<FIBITMAP, decltype(&FreeImage_Unload)>;

/// No file of these formats packs its pixels tighter, so a header that claims more is refused.
constexpr std::int64_t most_pixels_per_byte = 256;

class BitmapDecoder final : public Decoder {
 public:
  BitmapDecoder(FREE_IMAGE_FORMAT format, std::string_view name, std::vector<std::byte> encoded)
      : format_(format), name_(name), encoded_(std::move(encoded)) {
    const Bitmap bitmap = checked(load(FIF_LOAD_NOPIXELS));
    header_.size = {FreeImage_GetHeight(bitmap.get()), FreeImage_GetWidth(bitmap.get())};
    check_size(header_.size);
    if (header_.size.height * header_.size.width > most_pixels_per_byte * std::ssize(encoded_)) {
      throw_truncated(name_);
    }
    const FREE_IMAGE_COLOR_TYPE colors = FreeImage_GetColorType(bitmap.get());
    header_.color = colors != FIC_MINISBLACK && colors != FIC_MINISWHITE;
  }

  Pixels decode(int /*downscale*/, Range rows, Range columns, PixelMemory& memory) override {
    Bitmap bitmap = load(0);
    if (bitmap == nullptr && drop_last_end_of_line()) bitmap = load(0);
    bitmap = checked(std::move(bitmap));
    const bool is_deep = FreeImage_GetImageType(bitmap.get()) != FIT_BITMAP;
    bitmap.reset((is_deep ? FreeImage_ConvertToRGBA16 : FreeImage_ConvertTo32Bits)(bitmap.get()));
    if (bitmap == nullptr) throw_damaged(name_, "its kind of pixels is unknown");

    const auto [height, width] = header_.size;
    const DType sample = is_deep ? DType::u16 : DType::u8;
    const auto row_bytes = static_cast<std::int64_t>(width * color_lanes * size_of(sample));
    std::byte* const pixels = memory.reserve(height * row_bytes);
    // FreeImage keeps the rows from the bottom up, and 8-bit colors as BGR on little-endian CPUs.
    for (std::int64_t row = 0; row < height; ++row) {
      const BYTE* const from =
          FreeImage_GetScanLine(bitmap.get(), static_cast<int>(height - 1 - row));
      std::byte* const to = pixels + row * row_bytes;
      std::copy_n(reinterpret_cast<const std::byte*>(from), row_bytes, to);
      if (is_deep) continue;
      for (std::int64_t at = 0; at < row_bytes; at += color_lanes) {
        std::swap(to[at], to[at + FI_RGBA_RED]);
      }
    }
    return part_of({pixels, row_bytes, sample, color_lanes}, header_.size, rows, columns);
  }

 private:
  /// FreeImage makes up the pixels that a file lacks, so the reads are watched.
  Bitmap load(int flags) const {
    FreeImageIO callbacks{
        .read_proc =
            [](void* to, unsigned size, unsigned count, fi_handle file) {
              const std::size_t got = MemoryFile::of(file).read(to, std::size_t{size} * count);
              return size == 0 ? 0 : static_cast<unsigned>(got / size);
            },
        .seek_proc =
            [](fi_handle file, long offset, int whence) {
              MemoryFile::of(file).seek(offset, whence);
              return 0;
            },
        .tell_proc =
            [](fi_handle file) { return static_cast<long>(MemoryFile::of(file).position()); }};
    MemoryFile file(encoded_);
    Bitmap bitmap(FreeImage_LoadFromHandle(format_, &callbacks, &file, flags), FreeImage_Unload);
    if (file.is_truncated()) throw_truncated(name_);
    return bitmap;
  }

  Bitmap checked(Bitmap bitmap) const {
    if (bitmap == nullptr) throw_damaged(name_, "it is damaged, or of an unknown kind");
    return bitmap;
  }

  /// A run-length BMP may end its last line (0, 0) before it ends the image (0, 1), which FreeImage
  /// takes for a line too many. False if the file does not end so.
  bool drop_last_end_of_line() {
    const std::string_view bytes(reinterpret_cast<const char*>(encoded_.data()), encoded_.size());
    if (format_ != FIF_BMP || !bytes.ends_with({"\0\0\0\1", 4})) return false;
    encoded_.erase(encoded_.end() - 4, encoded_.end() - 2);
    return true;
  }

  FREE_IMAGE_FORMAT format_;
  std::string_view name_;
  std::vector<std::byte> encoded_;
};

}  // namespace

std::unique_ptr<Decoder> open_bmp(std::span<const std::byte> encoded) {
  return std::make_unique<BitmapDecoder>(FIF_BMP, "BMP",
                                         std::vector(encoded.begin(), encoded.end()));
}

std::unique_ptr<Decoder> open_pnm(std::span<const std::byte> encoded) {
  std::vector bytes(encoded.begin(), encoded.end());
  // P1 to P3 hold text, whose last number FreeImage reads only if something follows it.
  if (bytes[1] <= std::byte{'3'}) bytes.push_back(std::byte{'\n'});
  return std::make_unique<BitmapDecoder>(FIF_PPM, "PPM or PGM", std::move(bytes));
}

}  // namespace lockstep::data::images
