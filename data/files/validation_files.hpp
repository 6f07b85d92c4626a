#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>

#include <lockstep/data/datasets.hpp>

#include "data/distributed.hpp"

namespace lockstep::data {

/// Knows the validation set's files on this host, under whatever name they come.
class ValidationFiles {
 public:
  ValidationFiles(const Paths& paths, const Heartbeat& heartbeat);

  /// Whether the path leads to one of them. It asks the file system only if that may be so.
  bool has(const std::string& path, bool may_be_link) const;
  /// Whether the file has the bytes of one of them that is no image. Files so small that they may
  /// hold only a header are no copies.
  bool has_copy(const std::string& path, const Heartbeat& heartbeat) const;

 private:
  void add(const std::string& path, bool may_be_link);

  /// As FileStamp has them.
  std::set<std::pair<std::uint64_t, std::uint64_t>> identities_;
  /// The base names of the files themselves, and not of links to them.
  std::unordered_set<std::string> names_;
  bool has_hard_links_ = false;
  /// The paths, by their sampled hashes.
  std::multimap<std::uint64_t, std::string> by_sample_;
};

/// The complaint about a training set that has only the validation set's files.
std::string nothing_left_to_train_on(const std::string& name, const Paths& validation);

}  // namespace lockstep::data
