#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <lockstep/core/range.hpp>

#include "io/stores.hpp"

namespace lockstep::io {

/// What the file system says of a file. Whatever changes the file changes this too. An object in a
/// store has hashes of its URL and its ETag in place of the identity and the first time.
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

/// Reads any bytes of a file as they are, from several threads at once, whether it lies on a disk
/// or its path is a URL. It throws InputErrors, to which the caller adds the name. If a store fails
/// once the file is open, it throws an Error that has the name.
class RandomFile {
 public:
  /// Where the bytes come from. Its members mean what RandomFile's do.
  class Backend {
   public:
    virtual ~Backend() = default;
    virtual FileStamp stamp() const = 0;
    virtual bool is_unchanged() const = 0;
    virtual void read(std::int64_t offset, std::span<std::byte> to) const = 0;
    virtual void will_read(Range bytes) const = 0;
  };

  /// Refuses anything but a regular file.
  explicit RandomFile(const std::filesystem::path& path);
  /// Opens a URL as this view of the stores has it.
  RandomFile(const std::filesystem::path& path, const Stores& stores);

  std::int64_t size() const { return stamp_.size; }
  /// The stamp that the file had when it was opened.
  const FileStamp& stamp() const { return stamp_; }
  /// Whether the file still has that stamp. A write changes the stamp before it changes any byte,
  /// so a check after a read proves that the read saw the original.
  bool is_unchanged() const { return backend_->is_unchanged(); }
  /// Waits until the file clock has passed the stamp, since a write in that tick would not change
  /// it.
  void wait_for_next_tick() const;
  void read(std::int64_t offset, std::span<std::byte> to) const { backend_->read(offset, to); }
  /// Gives `take` the whole file, in pieces of this size and a last one that may be shorter.
  void read_in_pieces(std::int64_t piece_bytes,
                      const std::function<void(std::span<const std::byte>)>& take) const;
  /// Starts to fetch these bytes, without waiting for them.
  void will_read(std::int64_t offset, std::int64_t count) const {
    backend_->will_read({offset, offset + count});
  }

 private:
  explicit RandomFile(std::unique_ptr<const Backend> backend);

  std::unique_ptr<const Backend> backend_;
  FileStamp stamp_;
};

}  // namespace lockstep::io
