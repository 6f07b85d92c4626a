#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>

#include "data/files/records.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// Records that lie one after another in some files, a part for each file.
class Shards : public Records {
 public:
  std::string name() const override { return set_.name; }
  std::int64_t size() const override { return starts_.back(); }
  std::vector<Part> parts() const override;
  std::uint64_t fingerprint() const override { return fingerprint_; }
  std::vector<std::string> notes() const override { return set_.notes; }
  void will_read(Range ids) const override;
  std::span<const int> readers(std::int64_t id) const override;
  std::string place(std::int64_t id) const override;

 protected:
  /// A record's file, and its number in that.
  struct Position {
    std::size_t file;
    std::int64_t record;
  };
  using Scan = std::function<std::string(const io::RandomFile&, const Pulse&)>;

  explicit Shards(FileSet set);

  const std::vector<DataFile>& files() const { return set_.files; }
  /// What `scan` makes of each file, on one of the ranks that have it. All ranks call it together.
  std::vector<std::string> scan_files(const Peers& peers, const Scan& scan) const;
  /// Counts the next file's records. `digest` is whatever its scan learnt of its contents.
  void add_file(std::int64_t records, std::uint64_t digest);
  Position locate(std::int64_t id) const;
  /// Throws Error, since a file that cannot be read is no fault of one record.
  void read_bytes(std::size_t file, std::int64_t offset, std::span<std::byte> to) const;
  /// Like that, up to the limit on a record's size.
  void read_bytes(std::size_t file, Range bytes, std::string& to) const;
  /// Where a record lies in its file.
  virtual Range extent(Position position) const = 0;

 private:
  struct Slot {
    std::mutex mutex;
    std::size_t file = 0;
    std::shared_ptr<const io::RandomFile> open;
  };

  std::shared_ptr<const io::RandomFile> open_file(std::size_t file) const;

  FileSet set_;
  /// The id of each file's first record and, last, the size.
  std::vector<std::int64_t> starts_{0};
  std::uint64_t fingerprint_;
  /// File `i` stays open until another needs slot `i % 64`. That bounds the descriptors.
  mutable std::array<Slot, 64> slots_;
};

}  // namespace lockstep::data
