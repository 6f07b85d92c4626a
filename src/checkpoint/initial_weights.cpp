#include "checkpoint/initial_weights.hpp"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/io/safetensors.hpp>

#include "checkpoint/records.hpp"
#include "io/random_file.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string remembered_checksum(const fs::path& file) {
  using Entry = std::pair<io::FileStamp, std::string>;
  static std::mutex mutex;
  static std::vector<Entry> known;
  const std::scoped_lock lock(mutex);
  const std::int64_t now = io::file_clock_now();
  const std::optional<io::FileStamp> stamp = io::stamp_of(file);
  if (!stamp) return checksum_of_file(file);
  if (const auto found = std::ranges::find(known, *stamp, &Entry::first); found != known.end()) {
    return found->second;
  }
  std::string checksum = checksum_of_file(file);
  // A file that was written in this tick of the clock could change again, and keep its stamp.
  if (stamp->changed < now) known.emplace_back(*stamp, checksum);
  return checksum;
}

}  // namespace

std::string checksum_of_weights(const fs::path& path) {
  std::string checksums;
  if (path.empty()) return checksums;
  const io::StoreScope scope;
  for (const fs::path& file : io::weight_files(path)) {
    checksums += (checksums.empty() ? "" : "+") + remembered_checksum(file);
  }
  return checksums;
}

void with_weights_on_rank_0(Communicator& communicator, const std::function<void()>& work) {
  on_rank_0(communicator, Wait::while_active, work);
}

}  // namespace lockstep
