#include "io/random_file.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::io {
namespace {

/// Wraps around for a time that is centuries away.
std::int64_t nanoseconds(const timespec& time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                   static_cast<std::uint64_t>(time.tv_nsec));
}

FileStamp to_stamp(const struct stat& status) {
  return {{status.st_dev, status.st_ino},
          status.st_nlink,
          status.st_size,
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

}  // namespace

std::optional<FileStamp> stamp_of(const std::filesystem::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return to_stamp(status);
}

std::int64_t file_clock_now() {
  timespec now{};
  if (::clock_gettime(CLOCK_REALTIME_COARSE, &now) != 0) fail("no clock: {}", describe_errno());
  return nanoseconds(now);
}

void read_at(const Descriptor& file, std::int64_t offset, std::span<std::byte> to) {
  while (!to.empty()) {
    const ssize_t got = ::pread(file.get(), to.data(), to.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) reject("cannot read it: {}.", describe_errno());
    if (got == 0) reject("the file has shrunk since it was opened. Do not change it during a run.");
    offset += got;
    to = to.subspan(static_cast<std::size_t>(got));
  }
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
RandomFile::RandomFile(const std::filesystem::path& path)
    : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (!file_ || ::fstat(file_.get(), &status) != 0) reject("cannot read it: {}.", describe_errno());
  if (S_ISDIR(status.st_mode)) reject("this is a folder. Name a file in it.");
  if (!S_ISREG(status.st_mode)) reject("this is a pipe or a device. Save the data to a file.");
  stamp_ = to_stamp(status);
}

bool RandomFile::is_unchanged() const {
  struct stat status {};
  return ::fstat(file_.get(), &status) == 0 && to_stamp(status) == stamp_;
}

void RandomFile::wait_for_next_tick() const {
  // A stamp that is further ahead comes from another machine's clock.
  constexpr std::int64_t longest_tick = 10'000'000;
  if (stamp_.changed > file_clock_now() + longest_tick) return;
  while (stamp_.changed >= file_clock_now()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void RandomFile::will_read(std::int64_t offset, std::int64_t count) const {
  // The kernel cuts each piece of advice to its read-ahead, which may be this small.
  constexpr std::int64_t piece = 128 << 10;
  for (std::int64_t done = 0; done < count; done += piece) {
    // It is only advice, so a failure loses nothing but time.
    static_cast<void>(::posix_fadvise(file_.get(), offset + done, std::min(piece, count - done),
                                      POSIX_FADV_WILLNEED));
  }
}

}  // namespace lockstep::io
