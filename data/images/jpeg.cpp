// JPEG, through libjpeg-turbo, which can decode only a crop, and shrink it on the way.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// jerror.h needs the configuration that jpeglib.h brings.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

/// Each scan of a progressive JPEG is a pass over the whole image. Encoders write about ten.
constexpr int most_scans = 100;
constexpr int exif_marker = JPEG_APP0 + 1;

/// Whether libjpeg's warning is about an untidy file, and not about pixels that it made up.
bool is_harmless(int code) {
  return code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
         code == JWRN_NOT_SEQUENTIAL;
}

/// Converts as Pillow does, without a color profile. Adobe's files store the inks inverted.
void cmyk_to_rgb(JSAMPLE* pixel, std::int64_t count, bool adobe) {
  const int invert = adobe ? 0 : 255;
  for (; count > 0; --count, pixel += color_lanes) {
    const int white = pixel[3] ^ invert;
    for (int ink = 0; ink < 3; ++ink) {
      pixel[ink] = static_cast<JSAMPLE>(((pixel[ink] ^ invert) * white + 127) / 255);
    }
  }
}

class JpegDecoder final : public Decoder {
 public:
  ~JpegDecoder() override { jpeg_destroy_decompress(&jpeg_); }

  void read_header(std::span<const std::byte> encoded) {
    jpeg_.client_data = this;
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = on_error;
    errors_.emit_message = [](j_common_ptr jpeg, int level) {
      if (level < 0 && !is_harmless(jpeg->err->msg_code)) on_error(jpeg);
    };
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      if (self(jpeg).jpeg_.input_scan_number > most_scans) on_error(jpeg);
    };
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(encoded.data()), encoded.size());
      jpeg_save_markers(&jpeg_, exif_marker, 0xFFFF);
      jpeg_read_header(&jpeg_, TRUE);
    });
    header_ = {{jpeg_.image_height, jpeg_.image_width}, jpeg_.num_components > 1};
    check_size(header_.size);
    for (auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view text(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!text.starts_with(exif_signature)) continue;
      header_.orientation = orientation_of({marker->data, marker->data_length});
      break;
    }
  }

  int largest_downscale() const override { return DCTSIZE; }

  Pixels decode(int downscale, Range rows, Range columns, PixelMemory& memory) override {
    check_end();
    const int lanes = jpeg_.num_components == 1 ? 1 : color_lanes;
    const bool cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (lanes > 1 && !cmyk) jpeg_.out_color_space = JCS_EXT_RGBX;
    jpeg_.scale_denom = downscale;

    // Colors are interpolated from their neighbors, so the edge of a crop needs a margin.
    constexpr std::int64_t margin = 4;
    auto left = static_cast<JDIMENSION>(std::max<std::int64_t>(columns.begin - margin, 0));
    guarded([&] {
      jpeg_start_decompress(&jpeg_);
      const std::int64_t right = std::min<std::int64_t>(columns.end + margin, jpeg_.output_width);
      auto width = static_cast<JDIMENSION>(right - left);
      jpeg_crop_scanline(&jpeg_, &left, &width);
      jpeg_skip_scanlines(&jpeg_, static_cast<JDIMENSION>(rows.begin));
    });

    const std::int64_t row_bytes = std::int64_t{jpeg_.output_width} * lanes;
    std::byte* const pixels = memory.reserve(rows.size() * row_bytes);
    guarded([&] {
      while (jpeg_.output_scanline < rows.end) {
        const std::int64_t done = jpeg_.output_scanline - rows.begin;
        std::array<JSAMPROW, 16> lines{};
        const std::int64_t count = std::min(std::ssize(lines), rows.size() - done);
        for (std::int64_t i = 0; i < count; ++i) {
          lines[i] = reinterpret_cast<JSAMPROW>(pixels + (done + i) * row_bytes);
        }
        jpeg_read_scanlines(&jpeg_, lines.data(), static_cast<JDIMENSION>(count));
      }
    });
    if (cmyk) {
      cmyk_to_rgb(reinterpret_cast<JSAMPLE*>(pixels), rows.size() * jpeg_.output_width,
                  jpeg_.saw_Adobe_marker != 0);
    }
    return {pixels + (columns.begin - left) * lanes, row_bytes, DType::u8, lanes};
  }

 private:
  static JpegDecoder& self(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }
  [[noreturn]] static void on_error(j_common_ptr jpeg) { std::longjmp(self(jpeg).error_jump_, 1); }

  /// Runs calls of libjpeg, which leaves by longjmp. So they must own nothing with a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(error_jump_) != 0) explain_failure();
    calls();
  }

  [[noreturn]] void explain_failure() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JWRN_JPEG_EOF) throw_truncated("JPEG");
    if (jpeg_.input_scan_number > most_scans) {
      throw_bad_image("the JPEG is past the limit of {} scans. Save it again.", most_scans);
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    throw_damaged("JPEG", message.data());
  }

  /// Decoding stops below the crop, so it would notice a missing end only in some epochs.
  void check_end() const {
    const std::string_view scans(reinterpret_cast<const char*>(jpeg_.src->next_input_byte),
                                 jpeg_.src->bytes_in_buffer);
    if (scans.rfind("\xFF\xD9") == std::string_view::npos) throw_truncated("JPEG");
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf error_jump_{};
};

}  // namespace

std::unique_ptr<Decoder> open_jpeg(std::span<const std::byte> encoded) {
  auto decoder = std::make_unique<JpegDecoder>();
  decoder->read_header(encoded);
  return decoder;
}

}  // namespace lockstep::data::images
