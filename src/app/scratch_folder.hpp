#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app {

/// A new folder under $TMPDIR, which is deleted with all that it holds.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::string& purpose) {
    std::error_code error;
    std::string name =
        std::filesystem::temp_directory_path(error) / ("lockstep-" + purpose + "-XXXXXX");
    if (error) fail("TMPDIR is no folder: {}.\nSet it to one.", error.message());
    if (mkdtemp(name.data()) == nullptr)
      fail("cannot make {}: {}.\nSet TMPDIR to a folder that you can write to.", name,
           describe_errno());
    path_ = name;
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep::app
