#include "data/files/file_set.hpp"

#include <algorithm>
#include <vector>

#include "data/files/paths.hpp"
#include "io/input_file.hpp"

namespace lockstep::data {
namespace {

/// `whole_hash` chains the hashes of pieces of this size.
constexpr std::int64_t piece_bytes = 1 << 20;

}  // namespace

std::vector<Range> sampled_ranges(std::int64_t size) {
  constexpr std::int64_t block = 16 << 10;
  constexpr std::int64_t blocks = 4;
  if (size <= block * blocks) return {{0, size}};
  std::vector<Range> ranges;
  for (std::int64_t i = 0; i < blocks; ++i) {
    const std::int64_t begin = (size - block) * i / (blocks - 1);
    ranges.push_back({begin, begin + block});
  }
  return ranges;
}

std::uint64_t sample_hash(const io::RandomFile& file) {
  std::vector<std::byte> bytes;
  auto hash = static_cast<std::uint64_t>(file.size());
  for (const Range range : sampled_ranges(file.size())) {
    bytes.resize(range.size());
    file.read(range.begin, bytes);
    hash = hash_bytes(bytes, hash);
  }
  return hash;
}

std::uint64_t whole_hash(const io::RandomFile& file, const Heartbeat& heartbeat) {
  std::uint64_t hash = 1;
  file.read_in_pieces(piece_bytes, [&](std::span<const std::byte> piece) {
    hash = hash_bytes(piece, hash);
    heartbeat();
  });
  return hash;
}

std::uint64_t whole_hash(std::span<const std::byte> bytes) {
  std::uint64_t hash = 1;
  while (!bytes.empty()) {
    const std::span piece = bytes.first(std::min(piece_bytes, std::ssize(bytes)));
    hash = hash_bytes(piece, hash);
    bytes = bytes.subspan(piece.size());
  }
  return hash;
}

Snapshot take_snapshot(const io::RandomFile& file) {
  file.wait_for_next_tick();
  return {file.stamp(), {file.size(), sample_hash(file)}};
}

void put_stamp(Packer& out, const io::FileStamp& stamp) {
  out.put(stamp.identity.first).put(stamp.identity.second).put(stamp.links);
  out.put(stamp.size).put(stamp.modified).put(stamp.changed);
}

io::FileStamp get_stamp(Unpacker& in) {
  return {{in.get<std::uint64_t>(), in.get<std::uint64_t>()},
          in.get<std::uint64_t>(),
          in.get<std::int64_t>(),
          in.get<std::int64_t>(),
          in.get<std::int64_t>()};
}

DataFile examine_file(const std::filesystem::path& path, const Peers& peers) {
  const std::string bytes = once_per_host(peers, view_of({path}), [&](const Heartbeat& heartbeat) {
    return io::naming(path, [&] {
      const io::RandomFile file(path);
      Snapshot snapshot = take_snapshot(file);
      if (file.size() <= most_bytes_in_full) snapshot.digest.whole = whole_hash(file, heartbeat);
      Packer out;
      put_stamp(out, snapshot.stamp);
      return out.put(snapshot.digest).take();
    });
  });
  Unpacker in(bytes);
  const Snapshot snapshot{get_stamp(in), in.get<FileDigest>()};
  return {.name = path,
          .path = path,
          .bytes = snapshot.digest.bytes,
          .fingerprint = hash_value(snapshot.digest),
          .snapshot = snapshot};
}

std::uint64_t FileSet::fingerprint() const {
  std::uint64_t hash = 0;
  for (const DataFile& file : files) hash = hash_value(file.fingerprint, hash);
  return hash;
}

}  // namespace lockstep::data
