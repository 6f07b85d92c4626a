// The interface of the image decoders, of which each format has one, and what they share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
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
[[noreturn]] void throw_bad_image(fmt::format_string<Args...> message, Args&&... args) {
  throw BadExample(fmt::format(message, std::forward<Args>(args)...));
}

/// How to turn a stored image upright: transpose it, and then reverse its rows or columns.
struct Orientation {
  bool transposed = false;
  bool upside_down = false;
  bool mirrored = false;
};

/// Reads the value of the orientation tag of a TIFF or of EXIF.
Orientation orientation_of_tag(unsigned tag);
/// Reads an EXIF block, with or without `exif_signature`. A damaged one means upright.
Orientation orientation_of(std::span<const unsigned char> exif);
constexpr std::string_view exif_signature{"Exif\0\0", 6};

struct Header {
  /// The size as stored, before the image is turned upright.
  Size size;
  bool color = false;
  Orientation orientation;
};

/// Memory for decoded pixels. It is uninitialized, so that a false size in a header costs nothing.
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

  const Header& header() const { return header_; }
  /// `decode` can shrink the image by any power of two up to this.
  virtual int largest_downscale() const { return 1; }
  /// Decodes a part of the reduced image. It may be called once.
  virtual Pixels decode(int downscale, Range rows, Range columns, PixelMemory& memory) = 0;

 protected:
  Header header_;
};

/// Tells the format by the first bytes, whatever the file is called.
std::unique_ptr<Decoder> open_image(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_jpeg(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_png(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_tiff(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_webp(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_bmp(std::span<const std::byte> encoded);
std::unique_ptr<Decoder> open_pnm(std::span<const std::byte> encoded);

/// Crops an image that was decoded whole. The fourth lane is alpha, or else constant. Throws
/// BadExample if the picture lies in that lane alone, since it is dropped.
Pixels part_of(const Pixels& whole, const Size& size, Range rows, Range columns);

/// Throws BadExample for a size that is empty or past the limit.
void check_size(const Size& size);
[[noreturn]] inline void throw_truncated(std::string_view format) {
  throw_bad_image("the {} is cut short. Copy it again, or remove it.", format);
}

[[noreturn]] inline void throw_damaged(std::string_view format, std::string_view detail) {
  throw_bad_image("the {} cannot be decoded ({}). Replace or remove it.", format, detail);
}

/// Borrowed bytes, for a library that reads through callbacks like those of a file.
class MemoryFile {
 public:
  explicit MemoryFile(std::span<const std::byte> bytes) : bytes_(bytes) {}

  /// The file behind a callback's handle.
  static MemoryFile& of(void* handle) { return *static_cast<MemoryFile*>(handle); }

  const std::byte* data() const { return bytes_.data(); }
  std::size_t size() const { return bytes_.size(); }
  std::uint64_t position() const { return position_; }
  /// Whether a read has asked for more than there was.
  bool is_truncated() const { return is_truncated_; }

  /// Returns how many bytes it got, and fills the rest with zeros.
  std::size_t read(void* to, std::size_t count) {
    const std::span rest = bytes_.subspan(std::min<std::uint64_t>(position_, size()));
    const std::size_t got = std::min(count, rest.size());
    std::fill_n(std::copy_n(rest.data(), got, static_cast<std::byte*>(to)), count - got,
                std::byte{0});
    position_ += got;
    is_truncated_ = is_truncated_ || got < count;
    return got;
  }

  /// Works as lseek does. A step back is an offset that wraps around.
  std::uint64_t seek(std::uint64_t offset, int whence) {
    const std::uint64_t origin = whence == SEEK_END ? size() : position_;
    return position_ = whence == SEEK_SET ? offset : origin + offset;
  }

 private:
  std::span<const std::byte> bytes_;
  std::uint64_t position_ = 0;
  bool is_truncated_ = false;
};

}  // namespace lockstep::data::images
