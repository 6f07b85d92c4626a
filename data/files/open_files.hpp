// Reads a data set's files during training, and notices when one of them changes.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <lockstep/core/range.hpp>

#include "data/files/file_set.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// Reads any number of files through a few descriptors, from several threads at once. It gives
/// only the bytes that a file had when the data set was opened.
class OpenFiles {
 public:
  explicit OpenFiles(std::vector<DataFile> files)
      : files_(std::move(files)), stamps_(files_.size()) {}

  const std::vector<DataFile>& files() const { return files_; }
  /// A file that has changed or cannot be read throws an Error. It is no InputError, since it must
  /// not be skipped as a bad example.
  void read(std::size_t file, std::int64_t offset, std::span<std::byte> to) const;
  /// Asks the operating system to prefetch these bytes.
  void will_read(std::size_t file, Range bytes) const;

 private:
  struct Slot {
    std::mutex mutex;
    std::size_t file = 0;
    std::shared_ptr<const io::RandomFile> open;
  };

  /// Opens the file anew if its slot holds another, or holds `stale`.
  std::shared_ptr<const io::RandomFile> open(std::size_t file,
                                             const io::RandomFile* stale = nullptr) const;

  std::vector<DataFile> files_;
  /// The stamp under which each file last proved to be the same. Its slot's mutex guards it.
  mutable std::vector<io::FileStamp> stamps_;
  /// File `i` stays open until another needs slot `i % 64`.
  mutable std::array<Slot, 64> slots_;
};

}  // namespace lockstep::data
