#include "data/files/shards.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "data/files/contents.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {

Shards::Shards(FileSet set)
    : name_(set.name),
      notes_(set.notes),
      fingerprint_(set.fingerprint()),
      open_(std::move(set.files)) {}

std::vector<Part> Shards::parts() const {
  std::vector<Part> parts;
  for (std::size_t i = 0; i < files().size(); ++i) {
    parts.push_back({starts_[i + 1] - starts_[i], files()[i].readers});
  }
  return parts;
}

void Shards::will_read(Range ids) const {
  if (ids.size() <= 0) return;
  const Position first = locate(ids.begin);
  const Position last = locate(std::min(ids.end, starts_[first.file + 1]) - 1);
  open_.will_read(first.file, {extent(first).begin, extent(last).end});
}

std::span<const int> Shards::readers(std::int64_t id) const {
  return files()[locate(id).file].readers;
}

std::string Shards::place(std::int64_t id) const {
  const Position position = locate(id);
  return fmt::format("{}, record {}", files()[position.file].name, position.record);
}

std::vector<std::string> Shards::scan_files(const Peers& peers, const Scan& scan) const {
  std::vector<int> owners;
  for (const DataFile& file : files()) {
    owners.push_back(owner_of(owners.size(), file.readers, peers));
  }
  return share_tasks(peers, owners, [&](std::size_t task, const Heartbeat& heartbeat) {
    const DataFile& file = files()[task];
    return io::naming(file.name, [&] { return scan(io::RandomFile(file.path), heartbeat); });
  });
}

void Shards::add_file(std::int64_t records, std::uint64_t digest) {
  starts_.push_back(starts_.back() + records);
  fingerprint_ = hash_value(digest, fingerprint_);
}

Shards::Position Shards::locate(std::int64_t id) const {
  const auto start = std::ranges::upper_bound(starts_, id) - 1;
  return {static_cast<std::size_t>(start - starts_.begin()), id - *start};
}

void Shards::read_bytes(std::size_t file, Range bytes, std::string& to) const {
  check_record_size(bytes.size());
  to.resize(bytes.size());
  open_.read(file, bytes.begin, std::as_writable_bytes(std::span(to)));
}

}  // namespace lockstep::data
