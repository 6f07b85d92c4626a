#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>

namespace lockstep::data::images {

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
  bool is_cut_short() const { return is_cut_short_; }

  /// Returns how many bytes it got, and fills the rest with zeros.
  std::size_t read(void* to, std::size_t count) {
    const std::span rest = bytes_.subspan(std::min<std::uint64_t>(position_, size()));
    const std::size_t got = std::min(count, rest.size());
    std::fill_n(std::copy_n(rest.data(), got, static_cast<std::byte*>(to)), count - got,
                std::byte{0});
    position_ += got;
    is_cut_short_ = is_cut_short_ || got < count;
    return got;
  }

  /// As lseek. A step back is an offset that wraps around.
  std::uint64_t seek(std::uint64_t offset, int whence) {
    const std::uint64_t origin = whence == SEEK_END ? size() : position_;
    return position_ = whence == SEEK_SET ? offset : origin + offset;
  }

 private:
  std::span<const std::byte> bytes_;
  std::uint64_t position_ = 0;
  bool is_cut_short_ = false;
};

}  // namespace lockstep::data::images
