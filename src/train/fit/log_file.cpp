#include "train/fit/log_file.hpp"

#include <string>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/checkpoints/files.hpp"

namespace lockstep {

LogFile::LogFile(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "ae")) {
  if (!file_) throw Error(describe_errno());
}

void LogFile::append(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
      std::fflush(file_.get()) != 0) {
    const std::string cause = describe_errno();
    fail("cannot write {}: {}.\nMend that, and launch the same command to go on.", path_.string(),
         cause);
  }
}

void LogFile::sync() const {
  if (is_there(path_)) sync_to_disk(path_);
}

void LogFile::Close::operator()(std::FILE* file) const {
  // All was flushed and checked when it was written.
  static_cast<void>(std::fclose(file));
}

}  // namespace lockstep
