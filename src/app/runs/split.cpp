#include <algorithm>
#include <chrono>
#include <cstdlib>

#include <fmt/core.h>

#include "app/runs/runs.hpp"
#include "checkpoint/run_folder.hpp"
#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/packing.hpp"
#include "data/files/remote.hpp"
#include "data/sampling/overlap.hpp"
#include "io/input_file.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Above this size, reading the files would delay the start, so their modification times are hashed
/// instead.
constexpr std::int64_t most_hashed_bytes = std::int64_t{4} << 30;

std::uint64_t hash_contents(const fs::path& path, const data::Heartbeat& heartbeat) {
  std::uint64_t hash = 0;
  io::RandomFile(path).read_in_pieces(1 << 20, [&](std::span<const std::byte> piece) {
    hash = hash_bytes(piece, hash);
    heartbeat();
  });
  return hash;
}

std::uint64_t hash_time(const io::FileStamp& stamp) {
  // Copies and file systems differ in the fractions of a second that they keep.
  const std::string seconds = std::to_string(
      std::chrono::floor<std::chrono::seconds>(std::chrono::nanoseconds(stamp.modified)).count());
  return hash_bytes(std::as_bytes(std::span(seconds)));
}

/// A table's fingerprint already covers every byte, and an image folder's covers each file's class
/// and size. With --shard-by host, no rank sees all the files.
bool needs_digest(const Settings& settings) {
  return settings.val_split > 0 && find_dataset(settings) == nullptr &&
         settings.shard_by != data::ShardBy::host && !are_tables(settings, settings.data) &&
         file_format(settings, settings.data) != data::Format::images;
}

/// A folder may hold notes and labels too. Where no name tells the format, every file counts.
std::vector<fs::path> data_files(const Settings& settings) {
  std::vector<fs::path> files = data::files_of(settings.data);
  const auto is_other = [format = file_format(settings, settings.data)](const fs::path& file) {
    return data::format_of({file}) != format;
  };
  if (!std::ranges::all_of(files, is_other)) std::erase_if(files, is_other);
  return files;
}

SplitDigest compute_digest(const Settings& settings, const data::Heartbeat& heartbeat) {
  if (!needs_digest(settings)) return {};
  std::vector<data::DataFile> files;
  std::int64_t bytes = 0;
  for (const fs::path& path : data_files(settings)) {
    const io::FileStamp stamp = io::naming(path, [&] { return io::RandomFile(path).stamp(); });
    files.push_back({.path = path, .snapshot = {stamp}});
    bytes += stamp.size;
  }
  const bool reads_all = bytes <= most_hashed_bytes;
  const auto add_up = [&] {
    // The hashes are added up, since files may be renamed and the fingerprint covers their order
    // already.
    std::uint64_t sum = 0;
    for (const data::DataFile& file : files) {
      sum += reads_all ? io::naming(file.path, [&] { return hash_contents(file.path, heartbeat); })
                       : hash_time(file.snapshot.stamp);
    }
    return std::vector{fmt::format("{:016x}", sum)};
  };
  return {data::remembered(data::version_in_stores(files, {}), "split", {}, add_up).front(),
          reads_all};
}

}  // namespace

SplitDigest digest_of_split(Communicator& communicator, const Settings& settings) {
  const std::string bytes = on_rank_zero(communicator, [&](const data::Heartbeat& heartbeat) {
    const SplitDigest digest = compute_digest(settings, heartbeat);
    return Packer().put(digest.text).put(digest.is_of_contents).take();
  });
  Unpacker digest(bytes);
  return {std::string(digest.text()), digest.get<bool>()};
}

void RecordedSplit::require_same(Communicator& communicator, const Settings& settings,
                                 const data::Source& validation) const {
  if (validation.fingerprint() == fingerprint &&
      (digest.empty() || digest_of_split(communicator, settings).text == digest)) {
    return;
  }
  reject(
      "{} is not the validation set of {}: the data has changed, or some of it is on other "
      "hosts.\nRestore the files that the run was trained with, or give other examples with "
      "--data{}.",
      validation.name(), run.string(), settings.val_split > 0 ? " and without --val-split" : "");
}

std::optional<std::uint64_t> read_validation_fingerprint(const fs::path& folder) {
  try {
    return stored_validation_fingerprint(folder);
  } catch (const Damaged&) {
    reject(
        "{} is missing or damaged, so the run's validation set is not known.\nRestore that file, "
        "or give examples with --data.",
        (folder / RunFolder::record_file).string());
  }
}

}  // namespace lockstep::app
