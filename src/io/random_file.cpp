#include "io/random_file.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <sys/stat.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/descriptor.hpp"
#include "io/remote/session.hpp"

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

class DiskFile final : public RandomFile::Backend {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit DiskFile(const std::filesystem::path& path)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (!file_ || ::fstat(file_.get(), &status) != 0) {
      reject("cannot read it: {}.", describe_errno());
    }
    if (S_ISDIR(status.st_mode)) reject("this is a folder. Name a file in it.");
    if (!S_ISREG(status.st_mode)) reject("this is a pipe or a device. Save the data to a file.");
    stamp_ = to_stamp(status);
  }

  FileStamp stamp() const override { return stamp_; }

  bool is_unchanged() const override {
    struct stat status {};
    return ::fstat(file_.get(), &status) == 0 && to_stamp(status) == stamp_;
  }

  void read(std::int64_t offset, std::span<std::byte> to) const override {
    while (!to.empty()) {
      const ssize_t got = ::pread(file_.get(), to.data(), to.size(), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) reject("cannot read it: {}.", describe_errno());
      if (got == 0) {
        reject("the file has shrunk since it was opened. Do not change it during a run.");
      }
      offset += got;
      to = to.subspan(static_cast<std::size_t>(got));
    }
  }

  void will_read(Range bytes) const override {
    // The kernel cuts each piece of advice to its read-ahead, which may be this small.
    constexpr std::int64_t piece = 128 << 10;
    for (std::int64_t at = bytes.begin; at < bytes.end; at += piece) {
      // It is only advice, so a failure loses nothing but time.
      static_cast<void>(
          ::posix_fadvise(file_.get(), at, std::min(piece, bytes.end - at), POSIX_FADV_WILLNEED));
    }
  }

 private:
  Descriptor file_;
  FileStamp stamp_;
};

}  // namespace

std::optional<FileStamp> stamp_of(const std::filesystem::path& path) {
  if (is_url(path)) {
    try {
      return RandomFile(path).stamp();
    } catch (const InputError&) {
      return std::nullopt;
    }
  }
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return to_stamp(status);
}

std::int64_t file_clock_now() {
  timespec now{};
  if (::clock_gettime(CLOCK_REALTIME_COARSE, &now) != 0) fail("no clock: {}", describe_errno());
  return nanoseconds(now);
}

RandomFile::RandomFile(const std::filesystem::path& path)
    : RandomFile(is_url(path) ? remote::open_object(without_secrets(path), Stores::current())
                              : std::make_unique<const DiskFile>(path)) {}

RandomFile::RandomFile(const std::filesystem::path& path, const Stores& stores)
    : RandomFile(is_url(path) ? remote::open_object(without_secrets(path), stores)
                              : std::make_unique<const DiskFile>(path)) {}

RandomFile::RandomFile(std::unique_ptr<const Backend> backend)
    : backend_(std::move(backend)), stamp_(backend_->stamp()) {}

void RandomFile::read_in_pieces(std::int64_t piece_bytes,
                                const std::function<void(std::span<const std::byte>)>& take) const {
  std::vector<std::byte> piece;
  for (std::int64_t offset = 0; offset < size(); offset += piece_bytes) {
    piece.resize(std::min(piece_bytes, size() - offset));
    read(offset, piece);
    take(piece);
  }
}

void RandomFile::wait_for_next_tick() const {
  // A stamp that is further ahead comes from another machine's clock.
  constexpr std::int64_t longest_tick = 10'000'000;
  if (stamp_.changed > file_clock_now() + longest_tick) return;
  while (stamp_.changed >= file_clock_now()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace lockstep::io
