// TIFF, through libtiff. Of a file with several pages it gives the first, as Pillow does.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdarg>
#include <cstdio>
#include <new>

#include <tiffio.h>

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

/// libtiff may allocate no more at once than the largest image takes in 16-bit color with alpha.
constexpr tmsize_t most_tiff_allocation = most_pixels * 8;

class TiffDecoder final : public Decoder {
 public:
  explicit TiffDecoder(std::span<const std::byte> encoded) : file_(encoded) {
    open();
    header_.size = {tag<std::uint32_t>(TIFFTAG_IMAGELENGTH),
                    tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH)};
    check_size(header_.size);
    if (is_tiled()) check_size(piece_size());
    check_samples();
    header_.color = !is_grey();
    header_.orientation = orientation_of_tag(tag<std::uint16_t>(TIFFTAG_ORIENTATION));
  }

  Pixels decode(int /*downscale*/, Range rows, Range columns, PixelMemory& memory) override {
    const bool is_deep = photometric() == PHOTOMETRIC_MINISBLACK && samples() == 1 &&
                         tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) == 16;
    return part_of(is_deep ? read_deep_grey(memory) : read_rgba(memory), header_.size, rows,
                   columns);
  }

 private:
  void open() {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (options == nullptr) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), most_tiff_allocation);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    const auto read = [](thandle_t file, void* to, tmsize_t count) {
      return static_cast<tmsize_t>(MemoryFile::of(file).read(to, count));
    };
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto seek = [](thandle_t file, toff_t offset, int whence) -> toff_t {
      return MemoryFile::of(file).seek(offset, whence);
    };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t file) -> toff_t { return MemoryFile::of(file).size(); };
    // libtiff 4.5 reads small uncompressed tiles only from a mapped file. It does not write there.
    const auto map = [](thandle_t file, void** start, toff_t* bytes) {
      *start = const_cast<std::byte*>(MemoryFile::of(file).data());
      *bytes = MemoryFile::of(file).size();
      return 1;
    };
    const auto unmap = [](thandle_t, void*, toff_t) {};
    tiff_.reset(TIFFClientOpenExt("the file", "r", &file_, read, write, seek, close, size, map,
                                  unmap, options.get()));
    check(tiff_ != nullptr);
  }

  /// Refuses samples that libtiff would convert to something other than the picture.
  void check_samples() const {
    const auto format = tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) {
      throw_bad_image(
          "the TIFF holds signed or floating-point numbers, which have no range as pixels do. "
          "Save the data as .npy.");
    }
    const int colors = photometric() == PHOTOMETRIC_SEPARATED ? 4 : 3;
    if (samples() > (is_grey() ? 1 : colors) + 1) {
      throw_bad_image(
          "the TIFF has {} bands, which are more than colors and alpha. Save the data as .npy.",
          samples());
    }
  }

  /// Reads any kind of pixels as 8-bit RGBA.
  Pixels read_rgba(PixelMemory& memory) {
    // libtiff leaves colors as they are stored if they are marked as premultiplied by alpha.
    std::uint16_t extras = 0;
    const std::uint16_t* kinds = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds) != 0 && extras == 1) {
      const std::uint16_t multiplied = EXTRASAMPLE_ASSOCALPHA;
      check(TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, 1, &multiplied) != 0);
    }
    TIFFRGBAImage image{};
    std::array<char, 1024> cause{};
    if (TIFFRGBAImageBegin(&image, tiff_.get(), /*stop_on_error=*/1, cause.data()) == 0) {
      throw_damaged("TIFF", cause.data());
    }
    const std::unique_ptr<TIFFRGBAImage, decltype(&TIFFRGBAImageEnd)> end(&image, TIFFRGBAImageEnd);
    image.req_orientation = image.orientation;
    const std::int64_t count = header_.size.height * header_.size.width;
    std::byte* const pixels = memory.reserve(count * color_lanes);
    auto* const words = reinterpret_cast<std::uint32_t*>(pixels);
    check(TIFFRGBAImageGet(&image, words, image.width, image.height) != 0);
    if (std::endian::native == std::endian::big) TIFFSwabArrayOfLong(words, count);
    return {pixels, header_.size.width * color_lanes, DType::u8, color_lanes};
  }

  /// Keeps all 16 bits of grey. A microscope often fills only the lower bits, which 8 would lose.
  Pixels read_deep_grey(PixelMemory& memory) {
    constexpr std::int64_t sample = sizeof(std::uint16_t);
    const Size piece = piece_size();
    const std::int64_t row_bytes = header_.size.width * sample;
    std::byte* const pixels = memory.reserve(header_.size.height * row_bytes);
    PixelMemory piece_memory;
    std::byte* const stored = piece_memory.reserve(piece.height * piece.width * sample);
    const auto read = is_tiled() ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    std::uint32_t index = 0;
    for (std::int64_t top = 0; top < header_.size.height; top += piece.height) {
      const std::int64_t height = std::min(piece.height, header_.size.height - top);
      for (std::int64_t left = 0; left < header_.size.width; left += piece.width) {
        const tmsize_t bytes = height * piece.width * sample;
        check(read(tiff_.get(), index++, stored, bytes) == bytes);
        for (std::int64_t row = 0; row < height; ++row) {
          std::copy_n(stored + row * piece.width * sample,
                      std::min(piece.width, header_.size.width - left) * sample,
                      pixels + (top + row) * row_bytes + left * sample);
        }
      }
    }
    return {pixels, row_bytes, DType::u16};
  }

  /// The size of a tile or a strip.
  Size piece_size() const {
    if (is_tiled()) {
      return {tag<std::uint32_t>(TIFFTAG_TILELENGTH), tag<std::uint32_t>(TIFFTAG_TILEWIDTH)};
    }
    return {
        std::clamp<std::int64_t>(tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), 1, header_.size.height),
        header_.size.width};
  }

  /// The value of a tag, or 0 if the file lacks it and it has no default.
  template <class Value>
  Value tag(std::uint32_t name) const {
    Value value = 0;
    return TIFFGetFieldDefaulted(tiff_.get(), name, &value) != 0 ? value : 0;
  }
  bool is_tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }
  int samples() const { return tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL); }
  int photometric() const { return tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC); }
  bool is_grey() const {
    return photometric() == PHOTOMETRIC_MINISBLACK || photometric() == PHOTOMETRIC_MINISWHITE;
  }

  void check(bool succeeded) const {
    if (!succeeded) throw_damaged("TIFF", failure_.data());
  }

  /// Keeps libtiff's error message. Returning 1 tells libtiff not to print it.
  static int keep_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                        va_list arguments) {
    auto& failure = static_cast<TiffDecoder*>(self)->failure_;
    if (std::vsnprintf(failure.data(), failure.size(), format, arguments) < 0) failure = {};
    return 1;
  }

  MemoryFile file_;
  std::array<char, 200> failure_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace

std::unique_ptr<Decoder> open_tiff(std::span<const std::byte> encoded) {
  return std::make_unique<TiffDecoder>(encoded);
}

}  // namespace lockstep::data::images
