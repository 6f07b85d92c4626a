// A folder for what is made of a data set's files, such as unpacked copies and tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>
#include <lockstep/io/atomic_file.hpp>

#include "data/distributed.hpp"
#include "io/descriptor.hpp"
#include "io/random_file.hpp"

namespace lockstep::data {

/// One user's copies of files, which jobs and hosts may share. No job removes a copy that a living
/// Cache holds. Only `key_of` adds the source's path to an InputError.
class Cache {
 public:
  /// Stands for the copy of some files as they are now.
  struct Key {
    /// A hash of the form and of all the files' bytes, which names the copy.
    std::uint64_t hash = 0;
    /// A hash of the files' times and of a sample of their bytes.
    std::uint64_t version = 0;
    /// Where `remember` keeps both.
    std::filesystem::path entry;
    /// If a file no longer has its stamp when the copy is complete, the copy must be dropped.
    std::vector<io::FileStamp> stamps;
  };

  /// With an empty folder, the environment names one. `host` is the name of the caller's host.
  Cache(const std::filesystem::path& folder, std::string host);

  const std::filesystem::path& folder() const { return folder_; }
  /// `form` tells apart the different copies that may be made of the same files.
  Key key_of(const Paths& sources, std::string_view form, const Heartbeat& heartbeat) const;
  std::filesystem::path path_of(const Key& key) const;
  /// Keeps other jobs from removing the copy, and returns whether it exists yet.
  bool hold(const Key& key) const;
  /// Starts the copy. Write and commit it within `writing`.
  std::unique_ptr<io::AtomicFile> create(const Key& key) const;
  using Append = std::function<void(std::span<const std::byte>)>;
  /// Holds the copy of one file. If there is none yet, `fill` gives its bytes to an `Append`.
  void provide(const Key& key, const std::filesystem::path& source,
               const std::function<void(const Append&)>& fill) const;
  /// Calls `write`, and adds advice to any error.
  void writing(const std::function<void()>& write) const;
  /// Saves the next `key_of` from hashing the files, and removes the copy of their last version.
  void remember(const Key& key) const;
  /// Removes what no job has used for 30 days.
  void prune(const Heartbeat& heartbeat) const;

 private:
  void remove_unless_held(const std::string& name) const;

  std::filesystem::path folder_;
  std::string host_;
  io::Descriptor locks_;
};

}  // namespace lockstep::data
