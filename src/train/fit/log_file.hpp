#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

namespace lockstep {

/// A file of a run that grows as the run does.
class LogFile {
 public:
  /// Creates it, or goes on at its end.
  explicit LogFile(std::filesystem::path path);

  /// For others to see at once. It allocates nothing.
  void append(std::string_view bytes);
  /// Puts it on the disk, unless a user has removed it.
  void sync() const;

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace lockstep
