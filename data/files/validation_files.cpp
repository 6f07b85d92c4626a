#include "data/files/validation_files.hpp"

#include <algorithm>
#include <optional>
#include <system_error>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/contents.hpp"
#include "data/files/names.hpp"
#include "data/files/walk.hpp"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t least_bytes_of_copy = 1024;

}  // namespace

ValidationFiles::ValidationFiles(const Paths& paths, const Heartbeat& heartbeat) {
  visit_files_leniently(paths, [&](const std::string& prefix, const FoundFile& file) {
    add(prefix + file.key, file.may_be_link);
    heartbeat();
    return true;
  });
}

void ValidationFiles::add(const std::string& path, bool may_be_link) {
  const std::optional<io::FileStamp> stamp = io::stamp_of(path);
  if (!stamp) return;
  identities_.insert(stamp->identity);
  has_hard_links_ = has_hard_links_ || stamp->links > 1;
  std::error_code gone;
  names_.emplace(base_name(may_be_link ? fs::canonical(path, gone).native() : path));
  if (stamp->size >= least_bytes_of_copy && format_by_name(path) != Format::images) {
    try {
      by_sample_.emplace(sample_hash(io::RandomFile(path)), path);
    } catch (const InputError&) {
      // Opening the validation set reports it, if it is a file of data.
    }
  }
}

bool ValidationFiles::has(const std::string& path, bool may_be_link) const {
  if (identities_.empty()) return false;
  if (!may_be_link && !has_hard_links_ && !names_.contains(std::string(base_name(path)))) {
    return false;
  }
  const std::optional<io::FileStamp> stamp = io::stamp_of(path);
  return stamp && identities_.contains(stamp->identity);
}

bool ValidationFiles::has_copy(const std::string& path, const Heartbeat& heartbeat) const {
  if (by_sample_.empty()) return false;
  try {
    const io::RandomFile file(path);
    const auto [first, last] = by_sample_.equal_range(sample_hash(file));
    if (first == last) return false;
    const std::uint64_t whole = whole_hash(file, heartbeat);
    return std::any_of(first, last, [&](const auto& candidate) {
      return whole_hash(io::RandomFile(candidate.second), heartbeat) == whole;
    });
  } catch (const InputError&) {
    return false;  // Opening the file reports it.
  }
}

std::string nothing_left_to_train_on(const std::string& name, const Paths& validation) {
  return fmt::format(
      "all of {} is in the validation set too, in {}, so nothing is left to train on. Give "
      "--val-data other files, or use --val-split.",
      name, format_list(std::vector<std::string>(validation.begin(), validation.end()), 2));
}

}  // namespace lockstep::data
