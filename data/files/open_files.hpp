// Reads a data set's files during training, and notices when one of them changes.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <lockstep/core/range.hpp>

#include "data/files/file_set.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// What a data set of these files asks of its loader. Give the count of its `examples` if they may
/// be larger in the files than they are in memory.
Reading reading_of(const std::vector<DataFile>& files, std::int64_t examples = 0);

/// Reads any number of files, from several threads at once. They stay open as far as the process's
/// limit on open files allows. It gives only the bytes that a file had when the data set was
/// opened.
class OpenFiles {
 public:
  explicit OpenFiles(std::vector<DataFile> files);
  OpenFiles(const OpenFiles&) = delete;
  OpenFiles& operator=(const OpenFiles&) = delete;
  ~OpenFiles();

  const std::vector<DataFile>& files() const { return files_; }
  /// A file that has changed or cannot be read throws an Error. It is no InputError, since it must
  /// not be skipped as a bad example.
  void read(std::size_t file, std::int64_t offset, std::span<std::byte> to) const;
  /// Starts to fetch these bytes.
  void will_read(std::size_t file, Range bytes) const;

 private:
  struct Slot {
    std::mutex mutex;
    /// The process's pool of descriptors keeps the file open, until it needs the room.
    std::weak_ptr<const io::RandomFile> open;
    /// The stamp under which the file last proved to be the same.
    io::FileStamp stamp;
  };

  /// Opens the file anew if it has been closed, or is open as `stale`.
  std::shared_ptr<const io::RandomFile> open(std::size_t file,
                                             const io::RandomFile* stale = nullptr) const;

  std::vector<DataFile> files_;
  io::Stores stores_ = io::Stores::current();
  /// One for each file.
  mutable std::vector<Slot> slots_;
};

/// One of the files of an OpenFiles.
struct OpenFile {
  std::shared_ptr<const OpenFiles> files;
  std::size_t index = 0;

  const DataFile& facts() const { return files->files()[index]; }
  void read(std::int64_t offset, std::span<std::byte> to) const { files->read(index, offset, to); }
  void will_read(Range bytes) const { files->will_read(index, bytes); }
};

/// Opens a file that is not among the data set's own. `cache` is the one that holds it, if any.
OpenFile open_alone(const std::filesystem::path& path, std::shared_ptr<const Cache> cache = {});

}  // namespace lockstep::data
