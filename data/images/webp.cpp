// WebP, through libwebp. Of an animation it gives the first frame, as Pillow does.
#include <algorithm>

#include <webp/decode.h>
#include <webp/demux.h>

#include "data/images/decoder.hpp"

namespace lockstep::data::images {
namespace {

class WebpDecoder final : public Decoder {
 public:
  explicit WebpDecoder(std::span<const std::byte> encoded) {
    const WebPData data{reinterpret_cast<const std::uint8_t*>(encoded.data()), encoded.size()};
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    demuxer_.reset(WebPDemuxPartial(&data, &state));
    if (state == WEBP_DEMUX_PARSE_ERROR) throw_damaged("WebP", "its chunks are not in order");
    if (state != WEBP_DEMUX_DONE) throw_truncated("WebP");
    header_.size = {WebPDemuxGetI(demuxer_.get(), WEBP_FF_CANVAS_HEIGHT),
                    WebPDemuxGetI(demuxer_.get(), WEBP_FF_CANVAS_WIDTH)};
    check_size(header_.size);
    header_.color = true;
    WebPChunkIterator exif{};
    if (WebPDemuxGetChunk(demuxer_.get(), "EXIF", 1, &exif) != 0) {
      header_.orientation = orientation_of({exif.chunk.bytes, exif.chunk.size});
    }
  }

  Pixels decode(int /*downscale*/, Range rows, Range columns, PixelMemory& memory) override {
    WebPIterator frame{};
    if (WebPDemuxGetFrame(demuxer_.get(), 1, &frame) == 0) throw_damaged("WebP", "it has no frame");
    const std::int64_t row_bytes = header_.size.width * color_lanes;
    const std::int64_t bytes = header_.size.height * row_bytes;
    std::byte* const canvas = memory.reserve(bytes);
    // The demuxer has checked that the frame lies within the canvas.
    if (Size{frame.height, frame.width} != header_.size) std::fill_n(canvas, bytes, std::byte{0});
    const std::int64_t corner =
        frame.y_offset * row_bytes + std::int64_t{frame.x_offset} * color_lanes;
    if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size,
                           reinterpret_cast<std::uint8_t*>(canvas + corner), bytes - corner,
                           static_cast<int>(row_bytes)) == nullptr) {
      throw_damaged("WebP", "its pixels are damaged");
    }
    return part_of({canvas, row_bytes, DType::u8, color_lanes}, header_.size, rows, columns);
  }

 private:
  /// The demuxer's iterators own nothing, and need no release.
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer_{nullptr, WebPDemuxDelete};
};

}  // namespace

std::unique_ptr<Decoder> open_webp(std::span<const std::byte> encoded) {
  return std::make_unique<WebpDecoder>(encoded);
}

}  // namespace lockstep::data::images
