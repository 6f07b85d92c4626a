#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "io/descriptor.hpp"

namespace lockstep::io {

/// Fills `to` from a place in an open file.
void read_at(const Descriptor& file, std::int64_t offset, std::span<std::byte> to);

/// Reads any bytes of a file as they are, from several threads at once. It throws InputErrors, to
/// which the caller adds the name.
class RandomFile {
 public:
  /// Refuses anything but a regular file.
  explicit RandomFile(const std::filesystem::path& path);

  std::int64_t size() const { return size_; }
  /// When it was last written, in nanoseconds since 1970.
  std::uint64_t changed() const { return changed_; }
  void read(std::int64_t offset, std::span<std::byte> to) const { read_at(file_, offset, to); }
  /// Asks the system to fetch these bytes ahead.
  void will_read(std::int64_t offset, std::int64_t count) const;
  Descriptor descriptor() && { return std::move(file_); }

 private:
  Descriptor file_;
  std::int64_t size_ = 0;
  std::uint64_t changed_ = 0;
};

}  // namespace lockstep::io
