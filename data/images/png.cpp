// PNG, through libpng.
#include <bit>
#include <csetjmp>
#include <new>
#include <string>

#include <png.h>

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

class PngDecoder final : public Decoder {
 public:
  explicit PngDecoder(std::span<const std::byte> encoded) : file_(encoded) {}
  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read_header() {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                  [](png_structp /*png*/, png_const_charp /*warning*/) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    guarded([&] {
      png_set_read_fn(png_, &file_, read_bytes);
      // Profiles and texts change no pixel, and are not worth unpacking.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                  reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    header_.size = {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    header_.color = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    check_size(header_.size);
    png_uint_32 count = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &count, &exif) != 0)
      header_.orientation = orientation_of({exif, count});
  }

  /// Reads the whole file, whose checksums cover the rows outside the crop too.
  Pixels decode(int /*downscale*/, Range rows, Range columns, PixelMemory& memory) override {
    // An image with alpha is judged as a whole, so that it is bad in all epochs or in none.
    const bool alpha = has_alpha();
    const std::int64_t height = header_.size.height;
    const Range kept = alpha ? Range{0, height} : rows;
    const int lanes = header_.color || alpha ? color_lanes : 1;
    const DType sample = png_get_bit_depth(png_, info_) == 16 ? DType::u16 : DType::u8;
    int passes = 0;
    guarded([&] {
      png_set_expand(png_);
      // Alpha lies in the fourth lane. A transparent shade of grey is left out.
      if (lanes == color_lanes) {
        png_set_gray_to_rgb(png_);
        png_set_filler(png_, 0, PNG_FILLER_AFTER);
      } else {
        png_set_strip_alpha(png_);
      }
      if (std::endian::native == std::endian::little) png_set_swap(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });

    const auto row_bytes = static_cast<std::int64_t>(png_get_rowbytes(png_, info_));
    std::byte* const pixels = memory.reserve(kept.size() * row_bytes);
    guarded([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (std::int64_t row = 0; row < height; ++row) {
          const bool wanted = row >= kept.begin && row < kept.end;
          std::byte* const to = wanted ? pixels + (row - kept.begin) * row_bytes : nullptr;
          png_read_row(png_, reinterpret_cast<png_bytep>(to), nullptr);
        }
      }
      png_read_end(png_, nullptr);
    });
    if (alpha) return part_of({pixels, row_bytes, sample, lanes}, header_.size, rows, columns);
    return {pixels + columns.begin * lanes * size_of(sample), row_bytes, sample, lanes};
  }

 private:
  bool has_alpha() const {
    const png_byte type = png_get_color_type(png_, info_);
    return (type & PNG_COLOR_MASK_ALPHA) != 0 ||
           (type == PNG_COLOR_TYPE_PALETTE && png_get_valid(png_, info_, PNG_INFO_tRNS) != 0);
  }

  static void read_bytes(png_structp png, png_bytep to, std::size_t count) {
    if (MemoryFile::of(png_get_io_ptr(png)).read(to, count) < count) png_longjmp(png, 1);
  }

  [[noreturn]] static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->failure_ = message;
    png_longjmp(png, 1);
  }

  /// Runs calls of libpng, which leaves by longjmp. So they must own nothing with a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (file_.is_truncated()) throw_truncated("PNG");
      throw_damaged("PNG", failure_);
    }
    calls();
  }

  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  MemoryFile file_;
  std::string failure_;
};

}  // namespace

std::unique_ptr<Decoder> open_png(std::span<const std::byte> encoded) {
  auto decoder = std::make_unique<PngDecoder>(encoded);
  decoder->read_header();
  return decoder;
}

}  // namespace lockstep::data::images
