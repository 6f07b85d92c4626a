// The file is written without a name (O_TMPFILE), so that a killed process leaves nothing. On a
// file system that lacks this, such as NFS, it has a locked temporary name, which a later writer
// removes.
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <lockstep/io/atomic_file.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/descriptor.hpp"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void reject_path(const fs::path& path) {
  const std::string cause = describe_errno();
  reject("cannot write {}: {}", path.string(), cause);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The name is random, because hosts that share a folder may have equal process ids.
fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".partial-{:08x}{:08x}", random(), random());
}

/// The only path to a file without a name.
std::string path_to(const Descriptor& file) {
  return fmt::format("/proc/self/fd/{}", file.get());
}

/// Removes the temporary files of killed writers. On some mounts a lock holds only within a host,
/// so a file must also be an hour old. A failure here loses only space.
void remove_abandoned(const fs::path& folder) {
  // A writer of many files in one folder scans it only once.
  thread_local fs::path previous;
  if (std::exchange(previous, folder) == folder) return;
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (fnmatch(".partial-????????????????", path.filename().c_str(), 0) != 0) continue;
    std::error_code ignored;
    if (entry->last_write_time(ignored) > long_ago) continue;
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0) fs::remove(path, ignored);
  }
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path, const AtomicFileOptions& options)
    : path_(std::move(path)), replaces_(options.replaces), file_(std::make_unique<Descriptor>()) {
  if (path_.empty()) reject("cannot write a file without a name");
  // Renaming would replace a device or a pipe, rather than write to it.
  struct stat existing {};
  const bool exists = ::stat(path_.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) reject_path(path_);
  if (exists && !S_ISREG(existing.st_mode)) {
    reject("cannot write {}: it exists and is not a regular file", path_.string());
  }
  const fs::path folder = folder_of(path_);
  remove_abandoned(folder);

  mode_t mode = exists ? existing.st_mode & 0666U : 0666U;
  if (options.is_private) mode &= 0600U;
  *file_ = Descriptor(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  if (!*file_ || ::access(path_to(*file_).c_str(), F_OK) != 0) {
    temporary_ = temporary_beside(path_);
    *file_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!*file_) reject_path(path_);
  }
  // If locks fail here, they also fail for `remove_abandoned`, which then keeps the file.
  static_cast<void>(::flock(file_->get(), LOCK_EX | LOCK_NB));
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_->get(), bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void AtomicFile::commit() {
  check(::fsync(file_->get()) == 0);
  // A link cannot take the place of another file, as renaming can.
  const std::string written = temporary_.empty() ? path_to(*file_) : temporary_.string();
  const auto link_as = [&](const fs::path& name) {
    return ::linkat(AT_FDCWD, written.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  const bool is_linked = !replaces_ && link_as(path_);
  // Another writer was first. Only on a file system without hard links is there still a race.
  if (!replaces_ && !is_linked && (errno == EEXIST || ::access(path_.c_str(), F_OK) == 0)) return;
  if (!is_linked && temporary_.empty()) {
    temporary_ = temporary_beside(path_);
    check(link_as(temporary_));
  }
  check(::close(file_->release()) == 0);
  if (!temporary_.empty()) {
    check((is_linked ? ::unlink(temporary_.c_str())
                     : ::rename(temporary_.c_str(), path_.c_str())) == 0);
    temporary_.clear();
  }

  // The new name lasts only once its folder is on disk. EINVAL: this file system has no such step.
  const Descriptor folder(::open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check(folder && (::fsync(folder.get()) == 0 || errno == EINVAL));
}

void AtomicFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = describe_errno();
  fail("cannot write {}: {}", path_.string(), cause);
}

void write_atomically(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace lockstep::io
