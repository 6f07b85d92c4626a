#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <utility>

#include "io/descriptor.hpp"

namespace lockstep::io {

/// What the file system says of a file. Whatever changes the file changes this too.
struct FileStamp {
  /// The device and the inode, which all names of one file share.
  std::pair<std::uint64_t, std::uint64_t> identity;
  std::uint64_t links = 0;
  std::int64_t size = 0;
  /// mtime and ctime, in nanoseconds since 1970. A program can set the first back, but not the
  /// second, which a new owner, mode or link moves too.
  std::int64_t modified = 0;
  std::int64_t changed = 0;

  bool operator==(const FileStamp&) const = default;
};

/// Returns a file's stamp, following links, or nothing if the file cannot be reached.
std::optional<FileStamp> stamp_of(const std::filesystem::path& path);

/// The time that a file written now would get. It advances in ticks of a few milliseconds.
std::int64_t file_clock_now();

/// Fills `to` from a place in an open file.
void read_at(const Descriptor& file, std::int64_t offset, std::span<std::byte> to);

/// Reads any bytes of a file as they are, from several threads at once. It throws InputErrors, to
/// which the caller adds the name.
class RandomFile {
 public:
  /// Refuses anything but a regular file.
  explicit RandomFile(const std::filesystem::path& path);

  std::int64_t size() const { return stamp_.size; }
  /// The stamp that the file had when it was opened.
  const FileStamp& stamp() const { return stamp_; }
  /// Whether the file still has that stamp. A write changes the stamp before it changes any byte,
  /// so a check after a read proves that the read saw the original.
  bool is_unchanged() const;
  /// Waits until the file clock has passed the stamp, since a write in that tick would not change
  /// it.
  void wait_for_next_tick() const;
  void read(std::int64_t offset, std::span<std::byte> to) const { read_at(file_, offset, to); }
  /// Asks the system to fetch these bytes ahead.
  void will_read(std::int64_t offset, std::int64_t count) const;
  Descriptor descriptor() && { return std::move(file_); }

 private:
  Descriptor file_;
  FileStamp stamp_;
};

}  // namespace lockstep::io
