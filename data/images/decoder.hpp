#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <lockstep/core/range.hpp>

#include "data/images/resample.hpp"

namespace lockstep::data::images {

/// The largest image: 134 million pixels, which is more than a camera's.
constexpr std::int64_t most_pixels = std::int64_t{1} << 27;

/// Throws a BadExample with a formatted message.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw BadExample(fmt::format(message, std::forward<Args>(args)...));
}

/// How to turn a stored image upright: transpose it, and then reverse its rows or columns.
struct Orientation {
  bool transposed = false;
  bool upside_down = false;
  bool mirrored = false;
};

/// From the value of the tag in a TIFF or in EXIF.
Orientation orientation_of_tag(unsigned tag);
/// From an EXIF block, with or without `exif_signature`. Upright if the block is damaged.
Orientation orientation_of(std::span<const unsigned char> exif);
constexpr std::string_view exif_signature{"Exif\0\0", 6};

struct Header {
  /// As stored.
  Size size;
  bool color = false;
  Orientation orientation;
};

/// Uninitialized memory for decoded pixels, so that a header's claims cost nothing by themselves.
class PixelMemory {
 public:
  /// Earlier contents are lost.
  std::byte* reserve(std::int64_t bytes);

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::int64_t size_ = 0;
};

/// One image, whose header has been read. Whatever is wrong with it throws BadExample.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  virtual Header header() const = 0;
  /// `decode` can shrink the image by any power of two up to this.
  virtual int greatest_reduction() const { return 1; }
  /// Decodes a part of the reduced image. It may be called once.
  virtual Pixels decode(int reduction, Range rows, Range columns, PixelMemory& memory) = 0;
};

/// Tells the format by the first bytes, whatever the file is called.
std::unique_ptr<Decoder> open_image(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_jpeg(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_png(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_tiff(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_webp(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_bmp(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_pnm(std::span<const std::byte> encoded);

/// A part of an image that was decoded whole. The fourth lane is alpha, or else constant. Throws
/// BadExample if the picture lies in that lane alone, since it is dropped.
Pixels part_of(const Pixels& whole, const Size& size, Range rows, Range columns);

/// Throws BadExample for a size that is empty or past the limit.
void check_size(const Size& size);
/// Throw BadExample, in the same words for every format.
[[noreturn]] void refuse_cut_short(std::string_view format);
[[noreturn]] void refuse_damaged(std::string_view format, std::string_view detail);

}  // namespace lockstep::data::images
