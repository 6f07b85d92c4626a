#pragma once

#include <functional>

#include "data/files/open_files.hpp"
#include "data/files/records.hpp"

namespace lockstep::data {

/// Records that lie one after another in some files, a part for each file.
class Shards : public Records {
 public:
  std::string name() const override { return name_; }
  std::int64_t size() const override { return starts_.back(); }
  std::vector<Part> parts() const override;
  std::uint64_t fingerprint() const override { return fingerprint_; }
  std::vector<std::string> notes() const override { return notes_; }
  void will_read(Range ids) const override;
  bool has_free_text() const override { return true; }
  std::span<const int> readers(std::int64_t id) const override;
  std::string place(std::int64_t id) const override;

 protected:
  /// A record's file, and its number in that.
  struct Position {
    std::size_t file;
    std::int64_t record;
  };
  using Scan = std::function<std::string(const io::RandomFile&, const Heartbeat&)>;

  explicit Shards(FileSet set);

  const std::vector<DataFile>& files() const { return open_.files(); }
  /// What `scan` makes of each file, on one of the ranks that have it. All ranks call it together.
  std::vector<std::string> scan_files(const Peers& peers, const Scan& scan) const;
  /// Counts the next file's records. `digest` is whatever its scan learnt of its contents.
  void add_file(std::int64_t records, std::uint64_t digest);
  Position locate(std::int64_t id) const;
  const OpenFiles& open_files() const { return open_; }
  /// Reads up to the limit on a record's size.
  void read_bytes(std::size_t file, Range bytes, std::string& to) const;
  /// Where a record lies in its file.
  virtual Range extent(Position position) const = 0;

 private:
  std::string name_;
  std::vector<std::string> notes_;
  std::uint64_t fingerprint_;
  OpenFiles open_;
  /// The id of each file's first record and, last, the size.
  std::vector<std::int64_t> starts_{0};
};

}  // namespace lockstep::data
