// The files of a data set, as the readers of all formats get them, and the hashes by which ranks
// compare files and notice changes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "core/hash.hpp"
#include "core/packing.hpp"
#include "data/distributed.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

class Cache;

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Chains a value that has no padding into a hash.
template <class T>
requires std::has_unique_object_representations_v<T> std::uint64_t hash_value(
    const T& value, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span(&value, 1)), seed);
}

/// Returns four blocks of 16 KiB, the first and the last among them, or all of a smaller file.
std::vector<Range> sampled_ranges(std::int64_t size);
/// Hashes the file's size and its `sampled_ranges`.
std::uint64_t sample_hash(const io::RandomFile& file);

/// Hashes every byte. Both forms give the same hash for the same bytes.
std::uint64_t whole_hash(
    const io::RandomFile& file, const Heartbeat& heartbeat = [] {});
std::uint64_t whole_hash(std::span<const std::byte> bytes);

/// The files of a data set get a `whole_hash` only if together they are no larger than this.
constexpr std::int64_t most_bytes_in_full = 256 << 20;

/// A file's size, `sample_hash` and `whole_hash`. Each is 0 if it has not been computed.
struct FileDigest {
  std::int64_t bytes = 0;
  std::uint64_t sampled = 0;
  std::uint64_t whole = 0;

  bool operator==(const FileDigest&) const = default;
};

/// A stamp means something only to the ranks of its own host.
void put_stamp(Packer& out, const io::FileStamp& stamp);
io::FileStamp get_stamp(Unpacker& in);

/// The state of a file when this host first opened it.
struct Snapshot {
  io::FileStamp stamp;
  FileDigest digest;
};

/// Leaves the digest's `whole` at 0.
Snapshot take_snapshot(const io::RandomFile& file);

/// One file of a data set.
struct DataFile {
  /// The path that the user knows it by, for messages.
  std::string name;
  /// Where this rank reads it: the file itself, or its unpacked copy. Empty if this rank has none.
  std::filesystem::path path;
  /// The size of the file at `path`.
  std::int64_t bytes = 0;
  /// A hash of its FileDigest, which depends on neither its name nor its times.
  std::uint64_t fingerprint = 0;
  /// The ranks that have it. Empty if all do.
  std::vector<int> readers;
  /// OpenFiles notices a change to the file at `path` by this.
  Snapshot snapshot;
  /// Keeps an unpacked copy from being removed.
  std::shared_ptr<const Cache> cache;
};

/// Describes a file that is read in place, and that the ranks do not compare. One rank of each host
/// reads it. All ranks call it together, and all throw the same InputError.
DataFile examine_file(const std::filesystem::path& path, const Peers& peers);

/// A data set's files, in the order that all ranks agree on.
struct FileSet {
  /// What messages call the data set.
  std::string name;
  Format format = Format::by_extension;
  std::vector<DataFile> files;
  /// Lines for `Source::notes`, such as which files of a folder were left out.
  std::vector<std::string> notes;

  /// Chains the fingerprints of all the files, in their order.
  std::uint64_t fingerprint() const;
};

}  // namespace lockstep::data
