#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "data/distributed.hpp"
#include "io/descriptor.hpp"

namespace lockstep::data {

/// One user's unpacked copies of files, which jobs and hosts may share. No job removes a copy that
/// a living Cache has given out. What goes wrong is an InputError with the cause alone.
class Cache {
 public:
  using Append = std::function<void(std::span<const std::byte>)>;

  /// Without a folder, the environment names one. `host` is the caller's.
  Cache(const std::filesystem::path& folder, std::string host);

  /// The path of the copy of `source`. If there is none, `write` is called to give its bytes.
  /// `form` tells apart the copies that may be made of one file.
  std::filesystem::path copy_of(const std::filesystem::path& source, std::string_view form,
                                const std::function<void(const Append&)>& write,
                                const Heartbeat& heartbeat) const;
  /// Removes what no job has used for 30 days.
  void prune(const Heartbeat& heartbeat) const;

 private:
  void writing(const std::function<void()>& write) const;
  void hold(const std::string& name) const;
  void remove_unless_held(const std::string& name) const;

  std::filesystem::path folder_;
  std::string host_;
  io::Descriptor locks_;
};

}  // namespace lockstep::data
