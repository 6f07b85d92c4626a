#include "app/runs/split.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <xxhash.h>

#include "app/data/reading.hpp"
#include "data/sampling/overlap.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Reading more would hold up the start, so the times of the last changes stand in for the bytes.
constexpr std::uintmax_t most_hashed_bytes = std::uintmax_t{4} << 30U;

std::uint64_t hash_contents(Communicator& communicator, const fs::path& path) {
  std::uint64_t hash = 0;
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(std::size_t{1} << 20U);
  while (file.read(block.data(), std::ssize(block)) || file.gcount() > 0) {
    hash = XXH3_64bits_withSeed(block.data(), static_cast<std::size_t>(file.gcount()), hash);
    communicator.keep_alive();
  }
  if (!file.is_open() || file.bad()) throw InputError(fmt::format("cannot read {}", path.string()));
  return hash;
}

std::uint64_t hash_time(const fs::path& path) {
  // Copies and file systems differ in the fractions of a second that they keep.
  const auto time = std::chrono::file_clock::to_sys(fs::last_write_time(path));
  const std::string seconds =
      std::to_string(std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count());
  return XXH3_64bits(seconds.data(), seconds.size());
}

/// A table's fingerprint covers every byte, and that of a folder of images each one's class and
/// size. Where hosts have different files, no rank sees them all.
bool needs_digest(const Settings& settings) {
  return settings.val_split > 0 && find_dataset(settings) == nullptr &&
         settings.shard_by != "host" && !are_tables(settings, settings.data) &&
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

}  // namespace

SplitDigest digest_of_split(Communicator& communicator, const Settings& settings) {
  if (!needs_digest(settings)) return {};
  const std::vector<fs::path> files = data_files(settings);
  std::uintmax_t bytes = 0;
  for (const fs::path& file : files) bytes += fs::file_size(file);
  // A sum, since the fingerprint has the files' order, and their names may change.
  std::uint64_t sum = 0;
  for (const fs::path& file : files) {
    sum += bytes <= most_hashed_bytes ? hash_contents(communicator, file) : hash_time(file);
  }
  return {fmt::format("{:016x}", sum), bytes <= most_hashed_bytes};
}

void RecordedSplit::require_same(Communicator& communicator, const Settings& settings,
                                 const data::Source& validation) const {
  const bool checks_digest = communicator.rank() == 0 && !digest.empty();
  if (validation.fingerprint() == fingerprint &&
      (!checks_digest || digest_of_split(communicator, settings).text == digest)) {
    return;
  }
  throw InputError(fmt::format(
      "{} is not the validation set of {}: the data has changed, or some of it is on other "
      "hosts.\nRestore the files that the run was trained with, or give other examples with --data"
      "{}.",
      validation.name(), run.string(), settings.val_split > 0 ? " and without --val-split" : ""));
}

std::optional<std::uint64_t> read_validation_fingerprint(const fs::path& folder) {
  using Json = nlohmann::json;
  const fs::path path = folder / "run.json";
  const Json record = Json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
  const Json::json_pointer key("/settings/the validation data");
  if (!record.contains(key) || !record.at(key).is_string()) {
    throw InputError(fmt::format(
        "{} is missing or damaged, so the run's validation set is not known.\nRestore that file, "
        "or give examples with --data.",
        path.string()));
  }
  constexpr std::string_view lead = "fingerprint ";
  const std::string text = record.at(key);
  const std::size_t place = text.rfind(lead);
  if (place == std::string::npos) return std::nullopt;
  return std::strtoull(&text[place + lead.size()], nullptr, 16);
}

}  // namespace lockstep::app
